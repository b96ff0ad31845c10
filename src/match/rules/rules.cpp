#include "match/rules/rules.h"

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "match/model/dtypes.h"
#include "match/model/numbered.h"
#include "match/rules/choices.h"
#include "match/rules/spelling.h"

namespace tensorgraft::matching {
namespace {

constexpr std::size_t most_candidates_with_edits = 120;

Task task_for(const Step& step, std::size_t id, std::string_view evidence) {
  return {step.lines, {id}, {}, {}, evidence};
}

std::string_view why(const Step& step, const Transform& transform) {
  if (step.kind == Step::Kind::reshape || step.kind == Step::Kind::permute)
    return "the two sides lay these out differently";
  if (step.kind == Step::Kind::resize || transform.is_arranged) return transform.evidence;
  return "the settings or the shapes show two layouts";
}

void add_names(const Link& link, MatchCandidate& candidate) {
  for (const Weight* weight : link.targets) candidate.targets.push_back(weight->entry->name);
  for (const Weight* weight : link.sources) candidate.sources.push_back(weight->entry->name);
}

/// The candidate that holds `edits`, of which the one at `move` changes names. One rename moves a
/// layer's weight and its bias, so those share a candidate.
MatchCandidate& merge_candidate(std::vector<MatchCandidate>& candidates, std::vector<Edit> edits,
                                std::optional<std::size_t> move) {
  for (MatchCandidate& candidate : candidates) {
    if (!move) break;
    std::vector<Edit>& known = candidate.edits;
    const auto own = edits.begin() + static_cast<std::ptrdiff_t>(*move);
    if (std::ranges::count(known, own->arguments, &Edit::arguments) == 0) continue;
    known.insert(known.begin(), edits.begin(), own);
    known.insert(known.end(), own + 1, edits.end());
    return candidate;
  }
  return candidates.emplace_back(MatchCandidate{{}, {}, std::move(edits), {}});
}

/// A link, or its share for one member of a stack, in the rewriter's terms.
struct Move {
  const Link* link;
  std::vector<std::size_t> from{};
  /// Empty for a member that keeps its name until it is stacked.
  std::vector<std::string_view> to{};
};

class Writer {
 public:
  Writer(const Model& source, const Model& target, const Links& links)
      : source_(source.checkpoint()),
        target_(target),
        names_(source_, [this](std::size_t id, std::string_view name) { return harms(id, name); }),
        is_linked_(source_.all_entries().size()) {
    for (const Link& link : links) {
      if (link.transform->is_misfit) {
        misfits_.push_back(&link);
      } else if (!link.is_sure()) {
        candidates_.push_back(&link);
        // Under its own name, `graft --resize` can still take a table that differs in size.
        if (!link.recipe().has(Step::Kind::resize) && link.original == nullptr)
          undecided_.insert(id_of(link.sources[0]));
      } else {
        (link.original != nullptr ? repeats_ : firsts_).push_back(&link);
        for (const Weight* weight : link.sources) is_linked_[id_of(weight)] = true;
      }
    }
  }

  RuleSet run(const Links& links) {
    RuleSet rules;
    ChoiceWriter choices(links);
    choices.word(names_, true);
    unstack();
    change_shapes(moves_, &Recipe::before,
                  [](const Move& move, std::size_t i) { return move.from[i]; });
    respell(names_, renamings(), source_, target_.checkpoint());
    move();
    change_shapes(moves_, &Recipe::after, [&](const Move& move, std::size_t i) {
      return move.to.empty() ? move.from[0] : id_of(move.to[i]);
    });
    stack();
    copy();
    rules.sure = names_.take_rules();
    add_candidates(rules.candidates);
    choices.word(names_, false);
    rules.choices = std::move(choices.choices);
    return rules;
  }

 private:
  std::size_t id_of(const Weight* weight) const {
    return weight->entry - source_.all_entries().data();
  }
  std::size_t id_of(std::string_view name) const { return names_.find(name).value_or(0); }

  Move move_of(const Link& link) const {
    Move move{&link};
    for (const Weight* weight : link.sources) move.from.push_back(id_of(weight));
    for (const Weight* weight : link.targets) move.to.emplace_back(weight->entry->name);
    return move;
  }

  std::vector<Renaming> renamings() const {
    std::vector<Renaming> spellings;
    for (const Move& move : moves_)
      spellings.push_back(
          {move.from[0], move.link->targets[0]->entry->name,
           move.link->from().is_bare ||
               !contains(move.link->sources[0]->entry->name, move.link->from().path)});
    return spellings;
  }

  /// Whether graft would take an unlinked tensor of this name, or it is in another's way.
  bool harms(std::size_t id, std::string_view name) const {
    const Entry* taker = target_.checkpoint().find(name);
    const Weight* weight = taker != nullptr ? target_.weight_of(*taker) : nullptr;
    if (weight == nullptr || id >= is_linked_.size()) return false;
    const Entry& entry = source_.all_entries()[id];
    const bool would_fit = entry.tensor.shape() == weight->shape() &&
                           are_interchangeable(entry.tensor.dtype(), weight->dtype());
    return !weight->is_free() || undecided_.contains(id) || would_fit;
  }

  /// Cuts the stacks of the source into their members, and makes a move for each member of any
  /// stack.
  void unstack() {
    std::vector<Task> tasks;
    const auto member_of = [&](const Weight* stack, std::size_t member) {
      return names_.keep(formatted("{}.{}", stack->entry->name, member));
    };
    for (const Link* link : firsts_) {
      if (link->stacked == 0 || link->sources.size() > 1) continue;
      Task& task = tasks.emplace_back(
          Task{"unstack < 0 >", {id_of(link->sources[0])}, {}, {}, link->transform->evidence});
      for (std::size_t member = 0; member < link->stacked; ++member)
        task.to.push_back(member_of(link->sources[0], member));
    }
    names_.perform(std::move(tasks));
    for (const Link* link : firsts_) {
      if (link->stacked == 0) moves_.push_back(move_of(*link));
      const std::size_t width = std::max(link->recipe().before.size(), link->recipe().after.size());
      for (std::size_t member = 0; member < link->stacked; ++member) {
        Move& move = moves_.emplace_back(Move{link});
        for (std::size_t i = member * width; i < (member + 1) * width; ++i) {
          if (link->sources.size() > 1) move.from.push_back(id_of(link->sources[i]));
          if (link->targets.size() > 1) move.to.emplace_back(link->targets[i]->entry->name);
        }
        if (move.from.empty()) move.from.push_back(id_of(member_of(link->sources[0], member)));
        if (move.from.size() > 1) move.to.push_back(member_of(link->targets[0], member));
      }
    }
  }

  void stack() {
    std::vector<Task> tasks;
    const Link* last = nullptr;
    for (const Move& move : moves_) {
      const Link& link = *move.link;
      if (link.stacked == 0 || link.targets.size() > 1) continue;
      if (std::exchange(last, &link) != &link)
        tasks.push_back(
            {"stack < 0 >", {}, {link.targets[0]->entry->name}, {}, link.transform->evidence});
      tasks.back().from.push_back(move.to.empty() ? move.from[0] : id_of(move.to[0]));
    }
    names_.perform(std::move(tasks));
  }

  template <typename IdOf>
  void change_shapes(std::span<const Move> moves, std::vector<Steps> Recipe::* when,
                     const IdOf& id_of_part) {
    for (std::size_t stage = 0;; ++stage) {
      std::vector<Task> tasks;
      for (const Move& move : moves) {
        const std::vector<Steps>& parts = move.link->recipe().*when;
        for (std::size_t i = 0; i < parts.size(); ++i) {
          if (stage < parts[i].size())
            tasks.push_back(task_for(parts[i][stage], id_of_part(move, i),
                                     why(parts[i][stage], *move.link->transform)));
        }
      }
      if (tasks.empty()) return;
      names_.perform(std::move(tasks));
    }
  }

  Task task_of(const Move& move) const {
    const Recipe& recipe = move.link->recipe();
    Task task{renaming, move.from, move.to, {}, move.link->transform->evidence};
    if (recipe.sizes.empty()) {
      task.is_done = task.to.empty() || names_.name(task.from[0]) == task.to[0];
      return task;
    }
    task.lines = formatted("{} < {}{} >", task.from.size() > 1 ? "concat" : "split", recipe.axis,
                           recipe.groups > 1 ? formatted("/{}", recipe.groups) : "");
    if (task.to.size() > 1 && std::ranges::min(recipe.sizes) != std::ranges::max(recipe.sizes))
      task.sizes = recipe.sizes;
    return task;
  }

  /// A name that neither side has, for a source tensor that is in the way.
  std::string aside_name(std::string_view name) const {
    const Checkpoint& target = target_.checkpoint();
    std::string aside(name);
    do {
      aside = child_of("unmatched", aside, target.traits().separator);
    } while (names_.find(aside) || target.find(aside) != nullptr);
    return aside;
  }

  void move() {
    std::vector<Task> tasks;
    tasks.reserve(moves_.size());
    for (const Move& move : moves_) tasks.push_back(task_of(move));
    std::vector<bool> has_task = is_linked_;
    for (const Link* link : misfits_) {
      const std::size_t id = id_of(link->sources[0]);
      if (has_task[id] || !link->recipe().before[0].empty() ||
          harms(id, link->targets[0]->entry->name))
        continue;
      has_task[id] = true;
      tasks.push_back(task_of(move_of(*link)));
    }
    for (std::size_t id = 0; id < has_task.size(); ++id) {
      // Without any sure link, graft is left to go by name.
      if (has_task[id] || firsts_.empty() || !harms(id, names_.name(id))) continue;
      tasks.push_back({renaming,
                       {id},
                       {names_.keep(aside_name(names_.name(id)))},
                       {},
                       "the target has these names for what may be other layers"});
    }
    names_.perform(std::move(tasks));
  }

  /// A source that serves twice is copied from where it went first. Tied names need no copy.
  void copy() {
    std::vector<std::vector<Task>> rounds;
    std::vector<Move> moves;
    std::unordered_map<const Entry*, std::size_t> copies;
    for (const Link* link : repeats_) {
      const Entry& first = *link->original->entry;
      const Entry& again = *link->targets[0]->entry;
      if (first.tie != 0 && first.tie == again.tie) continue;
      const std::size_t round = copies[&first]++;
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round].push_back(
          {"copy < >", {id_of(first.name)}, {again.name}, {}, link->transform->evidence});
      moves.push_back({link, {}, {again.name}});
    }
    for (std::vector<Task>& tasks : rounds) names_.perform(std::move(tasks));
    for (const auto when : {&Recipe::before, &Recipe::after})
      change_shapes(moves, when,
                    [&](const Move& move, std::size_t i) { return id_of(move.to[i]); });
  }

  /// The lines for one link, each as a task and what it does to the names.
  std::vector<std::pair<Task, Example>> lines_for(const Link& link) const {
    std::vector<std::pair<Task, Example>> lines;
    const auto add_steps = [&](const Steps& steps, std::string_view name) {
      for (const Step& step : steps)
        lines.push_back({task_for(step, 0, ""), {skeleton_of({&name, 1})}});
    };
    Task task = task_of(move_of(link));
    if (link.original != nullptr) task = {"copy < >", {id_of(link.original->entry->name)}, task.to};
    for (std::size_t i = 0; i < task.from.size() && link.original == nullptr; ++i)
      add_steps(link.recipe().before[i], names_.name(task.from[i]));
    for (const std::string_view name : task.to) {
      if (names_.find(name).value_or(task.from[0]) == task.from[0]) continue;
      const std::string aside = aside_name(name);
      const std::string_view view = aside;
      lines.push_back({{renaming, {}, {name}}, {skeleton_of({&name, 1}), skeleton_of({&view, 1})}});
    }
    const std::size_t cut = task.lines == renaming && !link.from().is_bare ? 1 : 0;
    if (!task.is_done)
      lines.emplace_back(task,
                         names_.example_of(task, std::min(cut, names_.unchanged_segments(task))));
    for (std::size_t i = 0; i < task.to.size(); ++i) add_steps(link.recipe().after[i], task.to[i]);
    return lines;
  }

  void add_candidates(std::vector<MatchCandidate>& candidates) const {
    std::vector<std::vector<const Link*>> groups;
    std::unordered_map<std::uint64_t, std::size_t> by_form;
    for (const Link* link : candidates_) {
      const bool is_gone =
          link->original == nullptr && !std::ranges::all_of(link->sources, &Weight::is_free);
      if (is_gone || !link->targets[0]->is_free()) continue;
      std::uint64_t form = mixed(hash_without_numbers(link->sources[0]->entry->name),
                                 hash_without_numbers(link->targets[0]->entry->name));
      form = mixed(mixed(form, link->recipe().groups),
                   link->sources.size() + (link->targets.size() << 32U));
      for (const std::int64_t size : link->targets[0]->layer->main().shape())
        form = mixed(form, size);
      const auto [found, is_new] = by_form.try_emplace(form, groups.size());
      if (is_new) groups.emplace_back();
      groups[found->second].push_back(link);
    }
    for (std::vector<const Link*>& group : groups) {
      while (!group.empty() && group[0]->stacked == 0 &&
             candidates.size() < most_candidates_with_edits)
        add_candidate(group, candidates);
      if (group.empty()) continue;
      MatchCandidate& rest =
          candidates.emplace_back(MatchCandidate{{}, {}, {}, group[0]->transform->doubt});
      for (const Link* link : group) add_names(*link, rest);
    }
  }

  /// Adds the candidate for the first link, and removes from `group` the links that it covers.
  void add_candidate(std::vector<const Link*>& group,
                     std::vector<MatchCandidate>& candidates) const {
    std::vector<std::vector<std::pair<Task, Example>>> lines;
    std::vector<Example> moves;
    for (const Link* link : group) {
      lines.push_back(lines_for(*link));
      moves.push_back(names_.example_of(task_of(move_of(*link)), 0));
    }
    Wording wording;
    std::vector<std::size_t> covered = covered_by_ranges(moves, wording);
    std::erase_if(covered, [&](std::size_t i) { return lines[i].size() != lines[0].size(); });
    std::vector<Edit> edits;
    std::optional<std::size_t> move;
    for (std::size_t line = 0; line < lines[0].size(); ++line) {
      std::vector<Example> examples;
      for (const std::size_t i : covered) examples.push_back(lines[i][line].second);
      covered_by_ranges(examples, wording);
      if (!lines[0][line].first.to.empty()) move = edits.size();
      std::ranges::move(edits_for(lines[0][line].first, wording), std::back_inserter(edits));
    }
    MatchCandidate& candidate = merge_candidate(candidates, std::move(edits), move);
    if (candidate.doubt.empty()) candidate.doubt = group[0]->transform->doubt;
    candidate.when = group[0]->transform->when;
    for (const std::size_t i : covered) add_names(*std::exchange(group[i], nullptr), candidate);
    std::erase(group, nullptr);
  }

  const Checkpoint& source_;
  const Model& target_;
  Rewriter names_;
  /// By id.
  std::vector<bool> is_linked_;
  std::vector<const Link*> firsts_;
  std::vector<const Link*> repeats_;
  std::vector<const Link*> candidates_;
  std::vector<const Link*> misfits_;
  std::vector<Move> moves_;
  std::unordered_set<std::size_t> undecided_;
};

}  // namespace

RuleSet rules_for(const Model& source, const Model& target, const Links& links) {
  return Writer(source, target, links).run(links);
}

std::vector<Edit> edits_for(const Checkpoint& source, std::span<const EntryStep> steps) {
  Rewriter names(source, [](std::size_t /*id*/, std::string_view /*name*/) { return false; });
  std::vector<Task> tasks;
  std::unordered_set<const Entry*> seen;
  for (const auto& [entry, step] : steps) {
    if (seen.insert(entry).second)
      tasks.push_back(task_for(step, entry - source.all_entries().data(), ""));
  }
  names.perform(std::move(tasks));
  std::vector<Edit> edits;
  for (Rule& rule : names.take_rules()) edits.push_back(std::move(rule.edit));
  return edits;
}

std::string line_of(const Edit& edit) {
  std::string line = edit.verb;
  for (const std::string& argument : edit.arguments) line += " " + shell_word(argument);
  return line;
}

}  // namespace tensorgraft::matching
