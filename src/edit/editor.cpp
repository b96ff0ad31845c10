#include "edit/editor.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "edit/followers.h"

namespace tensorgraft {

Editor::Editor(const Checkpoint& checkpoint)
    : entries_(checkpoint.all_entries().begin(), checkpoint.all_entries().end()),
      traits_(checkpoint.traits()) {}

std::size_t Editor::rename(
    const std::function<std::optional<std::string>(std::string_view)>& new_name,
    Followers followers) {
  NameCounts& counts = name_counts();
  std::vector<std::pair<Entry*, std::string>> changes;
  std::size_t matched = 0;
  for (Entry& entry : entries_) {
    if (is_bookkeeping(entry)) continue;
    std::optional<std::string> name = new_name(entry.name);
    if (name) ++matched;
    if (!name && followers == Followers::renamed) {
      const std::string leader = leader_of(entry);
      const std::optional<std::string> renamed = leader.empty() ? std::nullopt : new_name(leader);
      if (renamed) name = follower_name(entry.name, leader, *renamed);
    }
    if (!entry.variable.empty()) {
      if (auto variable = new_name(entry.variable)) entry.variable = std::move(*variable);
    }
    if (!name) continue;
    if (name->empty() && !entry.name.empty()) {
      throw invalid_argument("{} would be left without a name", in_quotes(entry.name));
    }
    counts.remove(entry.name);
    changes.emplace_back(&entry, std::move(*name));
  }
  bool may_collide = false;
  for (auto& [entry, name] : changes) {
    entry->name.swap(name);
    may_collide |= counts.add(entry->name);
  }
  if (may_collide) {
    require_unique_names([&](const Entry& entry) {
      const auto change = std::ranges::find(changes, &entry, [](const auto& c) { return c.first; });
      return change != changes.end() ? change->second : entry.name;
    });
  }
  return matched;
}

void Editor::substitute(std::vector<Replacement> replacements) {
  std::ranges::sort(replacements, {}, &Replacement::position);
  const auto is_in_place = [&](const Replacement& replacement) {
    return replacement.entries.size() == 1 &&
           replacement.entries[0].name == entries_[replacement.position].name;
  };
  if (std::ranges::all_of(replacements, is_in_place)) {
    for (auto& [position, entries] : replacements) entries_[position] = std::move(entries[0]);
    return;
  }
  NameCounts& counts = name_counts();
  std::size_t size = entries_.size();
  for (const auto& [position, entries] : replacements) {
    counts.remove(entries_[position].name);
    size = size - 1 + entries.size();
  }
  std::vector<Entry> result;
  result.reserve(size);
  bool may_collide = false;
  auto next = replacements.begin();
  for (std::size_t position = 0; position < entries_.size(); ++position) {
    if (next == replacements.end() || next->position != position) {
      result.push_back(std::move(entries_[position]));
      continue;
    }
    for (Entry& entry : (next++)->entries) {
      if (entry.name.empty()) {
        throw invalid_argument("{} would be left without a name", in_quotes(entry.origin));
      }
      may_collide |= counts.add(entry.name);
      result.push_back(std::move(entry));
    }
  }
  entries_ = std::move(result);
  if (may_collide) require_unique_names([](const Entry& entry) { return entry.origin.string(); });
}

NameCounts& Editor::name_counts() {
  if (!name_counts_) {
    name_counts_.emplace(entries_.size());
    for (const Entry& entry : entries_) name_counts_->add(entry.name);
  }
  return *name_counts_;
}

void Editor::require_unique_names(
    const std::function<std::string(const Entry&)>& former_name) const {
  std::unordered_map<std::string_view, const Entry*> taken(entries_.size());
  for (const Entry& entry : entries_) {
    const auto [other, is_free] = taken.emplace(entry.name, &entry);
    if (is_free) continue;
    throw invalid_argument("{} and {} would both be named {}. Drop or rename one of them first",
                           in_quotes(former_name(*other->second)), in_quotes(former_name(entry)),
                           in_quotes(entry.name));
  }
}

std::size_t Editor::drop(const std::function<bool(const Entry&)>& matches) {
  std::unordered_map<std::string, bool> is_gone;
  for (const Entry& entry : entries_) {
    if (!entry.variable.empty()) is_gone.emplace(entry.variable, false);
  }
  const std::size_t dropped = std::erase_if(entries_, [&](const Entry& entry) {
    if (is_bookkeeping(entry) || !matches(entry)) return false;
    if (const auto variable = is_gone.find(entry.name); variable != is_gone.end())
      variable->second = true;
    if (name_counts_) name_counts_->remove(entry.name);
    return true;
  });
  // Another tensor may later take the name of a dropped variable; its slots must not pass to that.
  for (Entry& entry : entries_) {
    if (!entry.variable.empty() && is_gone[entry.variable]) entry.variable.clear();
  }
  return dropped;
}

std::size_t Editor::replace(const std::function<std::optional<Tensor>(const Entry&)>& new_tensor) {
  std::unordered_map<std::uint32_t, Tensor> tied;
  std::size_t matched = 0;
  for (Entry& entry : entries_) {
    const std::optional<Tensor> tensor = is_bookkeeping(entry) ? std::nullopt : new_tensor(entry);
    if (!tensor) continue;
    ++matched;
    entry.tensor = *tensor;
    if (entry.tie != 0) tied.emplace(entry.tie, *tensor);
  }
  for (Entry& entry : entries_) {
    if (const auto group = tied.find(entry.tie); group != tied.end()) entry.tensor = group->second;
  }
  return matched;
}

bool Editor::change_extras(const std::function<ExtrasPtr(const Extras&)>& change) {
  const ExtrasPtr changed = traits_.extras ? change(*traits_.extras) : nullptr;
  if (changed) traits_.extras = changed;
  return changed != nullptr;
}

void Editor::note(std::string text) {
  if (std::ranges::count(traits_.notes, text) == 0) traits_.notes.push_back(std::move(text));
}

void Editor::require_match(std::size_t matched, std::string_view wanted) const {
  if (matched == 0) throw not_found("it matches no tensor").with_hint(hint_for(wanted));
}

std::string Editor::hint_for(std::string_view wanted) const {
  return hint_for_name(Checkpoint(entries_), wanted);
}

}  // namespace tensorgraft
