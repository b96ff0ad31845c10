#include "edit/editor.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"

namespace tensorgraft {

Editor::Editor(const Checkpoint& checkpoint)
    : entries_(checkpoint.all_entries().begin(), checkpoint.all_entries().end()),
      traits_(checkpoint.traits()) {}

std::size_t Editor::rename(const NameChange& new_name, Follow follow) {
  NewNames changes;
  std::size_t matched = 0;
  for (Entry& entry : entries_) {
    std::optional<std::string> name = is_bookkeeping(entry) ? std::nullopt : new_name(entry.name);
    if (name) ++matched;
    if (!name || *name == entry.name) continue;
    if (name->empty())
      throw invalid_argument("{} would be left without a name", in_quotes(entry.name));
    changes.emplace_back(&entry, std::move(*name));
  }
  carry_facts(entries_, new_name, follow, changes, left_behind_);
  NameCounts& counts = name_counts();
  for (const auto& [entry, name] : changes) counts.remove(entry->name);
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
    for (Replacement& one : replacements) entries_[one.position] = std::move(one.entries[0]);
    return;
  }
  NameCounts& counts = name_counts();
  std::size_t size = entries_.size();
  std::unordered_map<std::string_view, const std::string*> successors;
  for (const auto& [position, entries, successor] : replacements) {
    counts.remove(entries_[position].name);
    size = size - 1 + entries.size();
    successors.emplace(entries_[position].name, &successor);
  }
  for (Entry& entry : entries_) {
    const auto successor =
        entry.variable.empty() ? successors.end() : successors.find(entry.variable);
    if (successor != successors.end()) entry.variable = *successor->second;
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

/// Another tensor may later take the name of a weight that is gone, and must not inherit its
/// companions.
void Editor::detach_orphans() {
  std::unordered_set<std::string_view> gone;
  for (const Entry& entry : entries_) {
    if (!entry.variable.empty()) gone.insert(entry.variable);
  }
  if (gone.empty()) return;
  for (const Entry& entry : entries_) gone.erase(entry.name);
  std::vector<Entry*> orphans;
  for (Entry& entry : entries_) {
    if (gone.contains(entry.variable)) orphans.push_back(&entry);
  }
  for (Entry* orphan : orphans) detach(*orphan);
}

std::size_t Editor::drop(const std::function<bool(const Entry&)>& matches) {
  const std::size_t dropped = std::erase_if(entries_, [&](const Entry& entry) {
    if (is_bookkeeping(entry) || !matches(entry)) return false;
    if (name_counts_) name_counts_->remove(entry.name);
    return true;
  });
  detach_orphans();
  return dropped;
}

std::size_t Editor::change_values(const std::function<bool(Entry&)>& change) {
  std::unordered_map<std::uint32_t, const Entry*> tied;
  std::size_t matched = 0;
  for (Entry& entry : entries_) {
    if (is_bookkeeping(entry) || !change(entry)) continue;
    ++matched;
    if (entry.tie != 0) tied.emplace(entry.tie, &entry);
  }
  for (Entry& entry : entries_) {
    const auto changed = tied.find(entry.tie);
    if (changed == tied.end()) continue;
    entry.tensor = changed->second->tensor;
    entry.lineage = changed->second->lineage;
  }
  return matched;
}

Checkpoint Editor::finish() {
  catch_up(entries_, left_behind_);
  // New names may show facts that the old ones did not, as they would to a reader of the output.
  if (name_counts_) describe(entries_, traits_.settings.get());
  return Checkpoint(std::move(entries_), std::move(traits_));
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
