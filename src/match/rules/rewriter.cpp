#include "match/rules/rewriter.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/pattern.h"
#include "checkpoint/lookup.h"
#include "match/model/lexicon.h"
#include "match/model/numbered.h"
#include "match/model/step.h"

namespace tensorgraft::matching {
namespace {

/// A relation between numbers is guessed from this many names, and then tried on all.
constexpr std::size_t most_examples = 200;

std::string_view without_last(std::string_view name, std::size_t segments) {
  for (std::size_t i = 0; i < segments; ++i)
    name = name.substr(0, leaf_start(name.substr(0, name.size() - (i > 0 ? 1 : 0))));
  return name;
}

std::size_t segments_in(std::string_view name) {
  return 1 + std::ranges::count_if(name, is_separator);
}

/// False when another has the name already.
bool enter(HashIndex& ids, const std::vector<std::string_view>& names, std::size_t id) {
  const auto has_name = [&](std::size_t other) { return names[other] == names[id]; };
  return names[id].data() == nullptr || ids.add(hash_of(names[id]), id, has_name) == id;
}

bool is_same_edit(const Task& a, const Task& b) {
  return a.lines == b.lines && a.sizes == b.sizes && a.from.size() == b.from.size() &&
         a.to.size() == b.to.size();
}

Template::Kind kind_of(const Task& task) {
  if (task.from.size() > 1) return Template::Kind::parts_in_pattern;
  return task.to.size() > 1 ? Template::Kind::parts_in_template : Template::Kind::one_to_one;
}

/// Each is a list with semicolons, and so is the result.
std::string distinct_clauses(const std::vector<std::string_view>& texts) {
  std::vector<std::string> clauses;
  std::unordered_set<std::string_view> seen;
  for (const std::string_view text : texts) {
    if (!seen.insert(text).second) continue;
    for (const std::string_view clause : split(text, ';')) {
      if (std::ranges::count(clauses, trimmed(clause)) == 0) clauses.emplace_back(trimmed(clause));
    }
  }
  return joined(clauses, "; ");
}

bool is_plain_prefix(std::string_view text) {
  return text.ends_with('*') && text.find_first_of("\\{*?") == text.size() - 1;
}

}  // namespace

std::vector<Edit> edits_for(const Task& task, const Wording& wording) {
  if (task.lines != renaming || !is_plain_prefix(wording.pattern) ||
      !is_plain_prefix(wording.result))
    return edits_of(task.lines, wording.pattern, wording.result);
  const std::string from = wording.pattern.substr(0, wording.pattern.size() - 1);
  const std::string to = wording.result.substr(0, wording.result.size() - 1);
  return {to.empty() ? Edit{"strip-prefix", {from}} : Edit{"rename-prefix", {from, to}}};
}

Rewriter::Rewriter(const Checkpoint& source, IsForbidden is_forbidden)
    : ids_(source.all_entries().size()),
      is_forbidden_(std::move(is_forbidden)),
      budget_(50'000'000 + (500 * std::ssize(source.all_entries()))) {
  for (const Entry& entry : source.all_entries()) {
    names_.push_back(is_bookkeeping(entry) ? std::string_view() : entry.name);
    enter(ids_, names_, names_.size() - 1);
  }
}

std::optional<std::size_t> Rewriter::find(std::string_view name) const {
  return ids_.find(hash_of(name), [&](std::size_t id) { return names_[id] == name; });
}

void Rewriter::rename(const std::vector<Change>& changes) {
  for (const Change& change : changes) names_[change.id] = change.name;
  for (const Change& change : changes) enter(ids_, names_, change.id);
}

void Rewriter::rewrite(
    Rule rule, const std::function<std::optional<std::string>(std::string_view)>& new_name) {
  std::vector<std::string_view> names = names_;
  HashIndex ids(names.size());
  for (std::size_t id = 0; id < names.size(); ++id) {
    if (names[id].data() == nullptr) continue;
    if (std::optional<std::string> name = new_name(names[id]); name && *name != names[id]) {
      names[id] = keep(std::move(*name));
      ++rule.tensors;
    }
    if (names[id].empty() || !enter(ids, names, id)) return;
  }
  if (rule.tensors == 0) return;
  names_ = std::move(names);
  ids_ = std::move(ids);
  rules_.push_back(std::move(rule));
}

std::size_t Rewriter::unchanged_segments(const Task& task) const {
  if (task.from.size() != 1 || task.to.size() != 1) return 0;
  const std::string_view to = task.to[0];
  const std::size_t tail = common_tail(names_[task.from[0]], to, separators);
  // A separator at the very end starts no segment.
  return tail == 0 ? 0 : segments_in(to.substr(to.size() - tail, tail - 1));
}

Example Rewriter::example_of(const Task& task, std::size_t cut) const {
  std::vector<std::string_view> from;
  for (const std::size_t id : task.from) from.push_back(names_[id]);
  if (task.verb() == "stack") return {skeleton_of_members(from), skeleton_of(task.to)};
  if (task.verb() == "unstack") return {skeleton_of(from), skeleton_of_members(task.to)};
  if (cut == 0) {
    return {skeleton_of(from), task.to.empty() ? NameSkeleton() : skeleton_of(task.to, task.sizes)};
  }
  Example example;
  if (task.to.empty()) {
    example.from.add_syntax("*");
    example.from.add_name(
        from[0].substr(without_last(from[0], segments_in(from[0]) - cut).size() - 1));
    return example;
  }
  example.from.add_name(without_last(from[0], cut));
  example.from.add_syntax("*");
  example.to.add_name(without_last(task.to[0], cut));
  example.to.add_syntax("*");
  return example;
}

void Rewriter::perform(std::vector<Task> tasks) {
  task_of_.assign(names_.size(), nullptr);
  std::vector<std::vector<Task*>> groups;
  std::unordered_map<std::uint64_t, std::size_t> by_form;
  for (Task& task : tasks) {
    for (const std::size_t id : task.from) task_of_[id] = &task;
    if (task.is_done) continue;
    std::uint64_t form = mixed(hash_without_numbers(names_[task.from[0]]), hash_of(task.lines));
    form = mixed(form, task.sizes.empty() ? 0 : task.sizes[0]);
    if (!task.to.empty()) form = mixed(form, hash_without_numbers(task.to[0]));
    const auto [found, is_new] = by_form.try_emplace(form, groups.size());
    if (is_new) groups.emplace_back();
    groups[found->second].push_back(&task);
  }
  // An exception goes before the wide rule that it would spoil.
  std::multimap<std::size_t, std::vector<Task*>, std::greater<>> by_depth;
  for (std::vector<Task*>& group : groups) {
    const std::size_t depth =
        segments_in(names_[group[0]->from[0]]) - unchanged_segments(*group[0]);
    by_depth.emplace(depth, std::move(group));
  }
  std::ranges::move(std::views::values(by_depth), groups.begin());
  while (!groups.empty()) {
    bool has_progressed = false;
    for (std::vector<Task*>& group : groups) {
      // In a chain of renames, the last must go first.
      for (int turn = 0; turn < 2; ++turn) {
        while (std::erase_if(group, [](const Task* task) { return task->is_done; }),
               !group.empty() && try_group(group)) {
          has_progressed = true;
        }
        std::ranges::reverse(group);
      }
    }
    std::erase_if(groups, [](const std::vector<Task*>& group) { return group.empty(); });
    if (!has_progressed && !groups.empty()) make_room_for(*groups[0][0]);
  }
}

/// Does the first task, and as many others as one rule can. False when a new name is in use.
bool Rewriter::try_group(const std::vector<Task*>& group) {
  const Task& task = *group[0];
  const std::size_t widest =
      task.to.empty() ? segments_in(names_[task.from[0]]) - 1 : unchanged_segments(task);
  std::vector<std::vector<Wording>> by_cut;
  for (std::size_t cut = widest + 1; cut-- > 0 && budget_ > 0;) {
    std::vector<Example> examples;
    // Both ends, for the ranges.
    for (std::size_t i = 0; i < std::min(group.size(), most_examples); ++i) {
      const bool is_late = group.size() > most_examples && 2 * i >= most_examples;
      examples.push_back(example_of(*group[is_late ? group.size() - most_examples + i : i], cut));
    }
    budget_ -= 100 * std::ssize(examples);
    by_cut.push_back(wordings_for(examples));
    if (try_rule(task, by_cut.back()[0])) return true;
  }
  for (std::size_t narrowness = 1; narrowness < 16 && budget_ > 0; ++narrowness) {
    for (const std::vector<Wording>& wordings : by_cut) {
      if (narrowness < wordings.size() && try_rule(task, wordings[narrowness])) return true;
    }
  }
  std::vector<Change> changes;
  for (const std::size_t id : task.from) changes.push_back({id, {}});
  if (!are_names_free(task, changes)) return false;
  const Example example = example_of(task, 0);
  commit(task, wordings_for({&example, 1})[0], changes);
  return true;
}

bool Rewriter::try_rule(const Task& task, const Wording& wording) {
  const std::optional<std::vector<Change>> changes = changes_by(task, wording);
  if (!changes || !are_names_free(task, *changes) ||
      std::ranges::count(*changes, task.from[0], &Change::id) == 0) {
    return false;
  }
  commit(task, wording, *changes);
  return true;
}

/// Empty when the rule would do anything that no task asks for, other than a harmless rename.
std::optional<std::vector<Rewriter::Change>> Rewriter::changes_by(const Task& task,
                                                                  const Wording& wording) try {
  Pattern pattern(wording.pattern);
  std::optional<Template> result;
  if (!task.to.empty()) result.emplace(wording.result, pattern, kind_of(task));
  std::vector<Change> changes;
  for (std::size_t id = 0; id < names_.size(); ++id, --budget_) {
    if (names_[id].data() == nullptr || !pattern.matches(names_[id])) continue;
    const Task* own = task_of_[id];
    if (own == nullptr) {
      if (task.lines != renaming || !result) return std::nullopt;
      changes.push_back({id, keep(result->name())});
      if (changes.back().name.empty() || is_forbidden_(id, changes.back().name))
        return std::nullopt;
      continue;
    }
    if (own->is_done || !is_same_edit(*own, task)) return std::nullopt;
    for (std::size_t part = 0; result && part < own->to.size(); ++part) {
      if (result->name(static_cast<std::int64_t>(part)) != own->to[part]) return std::nullopt;
    }
    if (result && own->from.size() > 1 && id == own->from[0]) {
      for (std::size_t part = 0; part < own->from.size(); ++part) {
        if (result->name_of_part(static_cast<std::int64_t>(part)) != names_[own->from[part]])
          return std::nullopt;
      }
    }
    changes.push_back({id, {}});
  }
  return changes;
} catch (const Error&) {
  // Such as a number that a shift makes negative.
  return std::nullopt;
}

bool Rewriter::are_names_free(const Task& task, const std::vector<Change>& changes) const {
  std::unordered_set<std::string_view> incidental;
  const auto is_free = [&](std::string_view name) {
    const std::optional<std::size_t> holder = find(name);
    const auto is_holder = [&](const Change& change) { return change.id == holder; };
    if (!holder || task.verb() == "copy") return !holder;
    return changes.size() < 8 ? std::ranges::any_of(changes, is_holder)
                              : std::ranges::binary_search(changes, *holder, {}, &Change::id);
  };
  return std::ranges::all_of(changes, [&](const Change& change) {
    const Task* own = task_of_[change.id];
    return own != nullptr ? std::ranges::all_of(own->to, is_free)
                          : is_free(change.name) && incidental.insert(change.name).second;
  });
}

void Rewriter::commit(const Task& task, const Wording& wording,
                      const std::vector<Change>& changes) {
  std::size_t tensors = 0;
  std::vector<std::string_view> evidence;
  std::vector<Change> renames;
  for (const Change& change : changes) {
    Task* own = task_of_[change.id];
    if (own == nullptr) {
      renames.push_back(change);
      continue;
    }
    const bool takes_name = own->verb() != "copy" && !own->to.empty();
    if (takes_name) renames.push_back({change.id, {}});
    if (std::exchange(own->is_done, true)) continue;
    if (evidence.empty() || evidence.back() != own->evidence) evidence.push_back(own->evidence);
    tensors += std::max<std::size_t>(own->to.size(), 1);
    for (std::size_t part = 0; part < own->to.size(); ++part) {
      if (part == 0 && takes_name) {
        renames.back().name = own->to[0];
        continue;
      }
      renames.push_back({names_.size(), own->to[part]});
      names_.emplace_back();
      task_of_.push_back(own);
    }
  }
  rename(renames);
  for (Edit& edit : edits_for(task, wording))
    rules_.push_back({std::move(edit), tensors, distinct_clauses(evidence)});
}

/// Renames that go round in a circle need a spare name.
void Rewriter::make_room_for(const Task& task) {
  for (const std::string_view name : task.to) {
    const std::optional<std::size_t> holder = find(name);
    if (!holder) continue;
    std::string spare(name);
    while (find(spare)) spare.insert(0, "moving_");
    rules_.push_back({{"rename", {escape_pattern(name), escape_pattern(spare)}},
                      1,
                      "makes room for a tensor that takes this name"});
    rename({{*holder, keep(spare)}});
  }
}

}  // namespace tensorgraft::matching
