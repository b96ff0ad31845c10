#include "edit/editor.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "checkpoint/optimizer_link.h"
#include "checkpoint/partitions.h"
#include "edit/companions.h"
#include "edit/positional_state.h"

namespace tensorgraft {

namespace {

Concern companion_dropped() {
  return {{"companion",
           {},
           "an edit drops a scale, a factor or the keys of these, without which their values mean "
           "something else"},
          {},
          "the stored values are wanted alone"};
}

}  // namespace

Editor::Editor(const Checkpoint& checkpoint)
    : entries_(checkpoint.all_entries().begin(), checkpoint.all_entries().end()),
      traits_(checkpoint.traits()) {
  concerns_.add(traits_.concerns);
  share_mod_order(entries_);
}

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
  if (!concerns_.empty()) {
    Concerns::Successors successors;
    for (const auto& [entry, name] : changes) successors[entry->name] = {name};
    concerns_.follow(successors);
  }
  NameCounts& counts = name_counts();
  for (const auto& [entry, name] : changes) counts.remove(entry->name);
  bool may_collide = false;
  for (auto& [entry, name] : changes) {
    entry->name.swap(name);
    may_collide |= counts.add(entry->name);
  }
  if (may_collide) {
    std::map<std::size_t, std::string> former_names;
    for (auto& [entry, name] : changes) former_names[entry - entries_.data()] = std::move(name);
    require_unique_names(&former_names);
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
  if (!concerns_.empty()) {
    Concerns::Successors successors;
    for (const auto& [position, entries, successor] : replacements) {
      std::vector<std::string>& names = successors[entries_[position].name];
      for (const Entry& entry : entries) names.push_back(entry.name);
      if (entries.empty()) names.push_back(successor);
    }
    concerns_.follow(successors);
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
  std::vector<Shelf::Place> places;
  bool may_collide = false;
  auto next = replacements.begin();
  for (std::size_t position = 0; position < entries_.size(); ++position) {
    if (next == replacements.end() || next->position != position) {
      result.push_back(std::move(entries_[position]));
      if (shelf_) places.push_back(std::move(places_[position]));
      continue;
    }
    for (std::uint32_t part = 0; Entry& entry : (next++)->entries) {
      if (shelf_) places.emplace_back(places_[position]).push_back(part++);
      if (entry.name.empty()) {
        throw invalid_argument("{} would be left without a name", in_quotes(entry.origin));
      }
      may_collide |= counts.add(entry.name);
      result.push_back(std::move(entry));
    }
  }
  entries_ = std::move(result);
  places_ = std::move(places);
  if (may_collide) require_unique_names();
}

void Editor::add(std::vector<Entry> entries) {
  focus("");
  NameCounts& counts = name_counts();
  bool may_collide = false;
  for (Entry& entry : entries) {
    if (entry.name.empty()) throw invalid_argument("a tensor would be left without a name");
    may_collide |= counts.add(entry.name);
    entries_.push_back(std::move(entry));
  }
  if (may_collide) require_unique_names();
}

std::uint32_t Editor::last_tie() const {
  std::uint32_t last = shelf_ ? shelf_->last_tie() : 0;
  for (const Entry& entry : entries_) last = std::max(last, entry.tie);
  return last;
}

NameCounts& Editor::name_counts() {
  if (!name_counts_) {
    name_counts_.emplace(entries_.size());
    for (const Entry& entry : entries_) name_counts_->add(entry.name);
    if (shelf_) {
      for (const Shelf::Item& item : shelf_->items()) name_counts_->add(item.entry.name);
    }
  }
  return *name_counts_;
}

/// An orphan is dropped in favour of any entry of its name, and so is a companion in favour of its
/// duplicate, which comes about when a rule copies what has already followed its weight.
void Editor::require_unique_names(const std::map<std::size_t, std::string>* former_names) {
  for (std::size_t i = 0; shelf_ && i < entries_.size(); ++i) {
    if (std::optional<Shelf::Item> holder = shelf_->take_named(entries_[i].name))
      unshelve(std::move(*holder));
  }
  const auto former_name = [&](const Entry& entry) {
    if (former_names == nullptr) return entry.origin.string();
    const auto found = former_names->find(&entry - entries_.data());
    return found != former_names->end() ? found->second : entry.name;
  };
  std::unordered_map<std::string_view, const Entry*> taken(entries_.size());
  std::unordered_set<const Entry*> displaced;
  for (const Entry& entry : entries_) {
    const auto [found, is_free] = taken.emplace(entry.name, &entry);
    if (is_free) continue;
    const Entry& other = *found->second;
    const bool are_duplicates =
        &entry.tensor.impl() == &other.tensor.impl() && entry.origin.view() == other.origin.view();
    if (is_orphan(entry) || (!is_orphan(other) && are_duplicates && gives_meaning(other))) {
      displaced.insert(&entry);
    } else if (is_orphan(other) || (are_duplicates && gives_meaning(entry))) {
      displaced.insert(std::exchange(found->second, &entry));
    } else {
      throw invalid_argument("{} and {} would both be named {}. Drop or rename one of them first",
                             in_quotes(former_name(other)), in_quotes(former_name(entry)),
                             in_quotes(entry.name));
    }
  }
  remove([&](const Entry& entry) { return displaced.contains(&entry); });
}

std::vector<Entry> Editor::remove(const std::function<bool(const Entry&)>& matches) {
  std::vector<Entry> gone;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (matches(entries_[i])) {
      if (name_counts_) name_counts_->remove(entries_[i].name);
      gone.push_back(std::move(entries_[i]));
    } else if (!gone.empty()) {
      entries_[i - gone.size()] = std::move(entries_[i]);
      if (shelf_) places_[i - gone.size()] = std::move(places_[i]);
    }
  }
  entries_.erase(entries_.end() - std::ssize(gone), entries_.end());
  if (shelf_) places_.resize(entries_.size());
  return gone;
}

/// Another tensor may later take the name of a weight that is gone, and must not inherit its
/// companions.
void Editor::detach_from(std::span<const Entry> gone, Companions companions) {
  if (!concerns_.empty()) {
    Concerns::Successors successors;
    for (const Entry& entry : gone) successors[entry.name] = {};
    concerns_.follow(successors);
  }
  const bool has_state = has_positional_state();
  std::unordered_set<std::string_view> incomplete;
  for (const Entry& entry : gone) {
    if (gives_meaning(entry) && relation_of(entry) != Relation::adapter)
      incomplete.insert(entry.variable);
    if (has_state && may_be_trained(entry)) dropped_shapes_.insert(entry.tensor.shape());
  }
  bool has_companions = false;
  std::unordered_map<std::uint32_t, const Entry*> by_tie;
  for (const Entry& entry : entries_) {
    if (incomplete.contains(entry.name)) concerns_.raise(companion_dropped(), entry.name);
    if (entry.tie != 0) by_tie.emplace(entry.tie, &entry);
    has_companions |= !entry.variable.empty();
  }
  if (!has_companions) return;
  std::unordered_map<std::string_view, std::uint32_t> ties_of_gone;
  for (const Entry& entry : gone) ties_of_gone.emplace(entry.name, entry.tie);
  for (Entry& entry : entries_) {
    const auto weight = ties_of_gone.find(entry.variable);
    if (entry.variable.empty() || weight == ties_of_gone.end()) continue;
    const auto tied = by_tie.find(weight->second);
    if (tied != by_tie.end() && !leader_of(entry).empty()) {
      entry.variable = tied->second->name;
    } else if (companions == Companions::follow && relation_of(entry) != Relation::adapter) {
      entry.variable = dropped_weight;
    } else {
      detach(entry);
    }
  }
}

std::size_t Editor::drop(const std::function<bool(const Entry&)>& matches, Companions companions) {
  const std::vector<Entry> gone =
      remove([&](const Entry& entry) { return !is_bookkeeping(entry) && matches(entry); });
  if (!gone.empty()) detach_from(gone, companions);
  return gone.size();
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
  if (lora_alpha_) throw invalid_argument("--lora-alpha must come before its --lora or --fold");
  focus("");
  // A companion may have companions of its own.
  while (drop(is_orphan, Companions::follow) > 0) {
  }
  PositionalState(*this).catch_up(dropped_shapes_);
  concerns_.follow(catch_up(entries_, left_behind_));
  traits_.concerns = concerns_.list();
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
  std::vector<Entry> all = entries_;
  if (shelf_) {
    for (const Shelf::Item& item : shelf_->items()) all.push_back(item.entry);
  }
  return hint_for_name(Checkpoint(std::move(all)), wanted);
}

}  // namespace tensorgraft
