#include "edit/renaming.h"

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "edit/companions.h"

namespace tensorgraft {
namespace {

bool is_companion(const Entry& entry) { return !entry.variable.empty(); }

/// A user who moves a weight to another position has said which weight it is, and a label must not
/// overrule that. `name` is null when the entry keeps its name.
void carry_label(Entry& entry, const std::string* name, const NameChange& change) {
  const std::string old_place = facts_of(entry).place;
  if (old_place.empty() && facts_of(entry).label.empty()) return;
  const std::optional<std::string> place = old_place.empty() ? std::nullopt : change(old_place);
  const auto is_moved = [](std::string_view from, std::string_view to) {
    return Position(from).indices != Position(to).indices;
  };
  if (name != nullptr && (is_moved(entry.name, *name) || (!old_place.empty() && !place)))
    return forget_label(entry);
  if (!place) return;
  change_facts(entry, [&](Facts& facts) {
    if (facts.label == old_place) {
      facts.label = *place;
    } else if (is_moved(old_place, *place)) {
      facts.label.clear();
    }
    facts.place = *place;
  });
}

/// An average, or a slot without a weight, is known by a word of its name. A user who takes that
/// word away means to use it as a weight.
bool becomes_weight(const Entry& entry, std::string_view name) {
  const auto loses = [&](std::string_view word) {
    return contains(entry.name, word) && !contains(name, word);
  };
  const auto loses_leaf = [&] {
    return loses(last_segment(last_segment(variable_path(entry.name), '/'), '.'));
  };
  if (relation_of(entry) == Relation::average) return loses(entry.slot);
  if (is_orphan(entry)) return entry.role == Role::slot && loses_leaf();
  return entry.role == Role::slot && !is_companion(entry) && (loses("state") || loses_leaf());
}

/// The companion's name with its weight's present name in the place of `stem`. Empty when the user
/// has renamed it already: `new/a/Adam` has `a` in it, but is named after `new/a`.
std::optional<std::string> followed_name(const Entry& entry, std::string_view stem) {
  if (entry.variable.size() > stem.size() &&
      companion_name(entry.name, entry.variable, entry.variable))
    return std::nullopt;
  return companion_name(entry.name, stem, entry.variable);
}

}  // namespace

const std::string& stem_of(const Entry& companion, const LeftBehind& left_behind) {
  const auto found = left_behind.find(companion.name);
  return found != left_behind.end() ? found->second : companion.variable;
}

void carry_facts(std::span<Entry> entries, const NameChange& change, Follow follow, NewNames& names,
                 LeftBehind& left_behind) {
  std::unordered_map<std::string_view, const std::string*> renamed;
  if (std::ranges::any_of(entries, is_companion)) {
    for (const auto& [entry, name] : names) renamed.emplace(entry->name, &name);
  }
  NewNames followers;
  LeftBehind still_behind;
  auto next = names.begin();
  for (Entry& entry : entries) {
    const std::string* name =
        next != names.end() && next->first == &entry ? &(next++)->second : nullptr;
    if (entry.facts) carry_label(entry, name, change);
    if (name != nullptr && becomes_weight(entry, *name)) {
      entry.role = Role::weight;
      detach(entry);
    }
    if (!is_companion(entry)) continue;

    std::string stem = stem_of(entry, left_behind);
    const auto weight = renamed.find(entry.variable);
    if (weight != renamed.end()) entry.variable = *weight->second;
    if (name != nullptr) {
      stem = change(stem).value_or(stem);
    } else if (follow == Follow::at_once && weight != renamed.end() && !leader_of(entry).empty()) {
      if (auto own = followed_name(entry, stem)) followers.emplace_back(&entry, std::move(*own));
      continue;
    }
    if (stem != entry.variable)
      still_behind.emplace(name != nullptr ? *name : entry.name, std::move(stem));
  }
  left_behind = std::move(still_behind);
  std::ranges::move(followers, std::back_inserter(names));
}

Concerns::Successors catch_up(std::span<Entry> entries, const LeftBehind& left_behind) {
  if (left_behind.empty()) return {};
  NewNames names;
  std::unordered_map<std::string, int> holders;
  for (Entry& entry : entries) {
    const auto stem = is_companion(entry) ? left_behind.find(entry.name) : left_behind.end();
    const std::optional<std::string> name =
        stem != left_behind.end() ? followed_name(entry, stem->second) : std::nullopt;
    if (name) names.emplace_back(&entry, *name);
    ++holders[name.value_or(entry.name)];
  }
  // A companion that has to keep its name may in turn block another.
  const auto is_blocked = [&](const NewNames::value_type& change) {
    if (holders[change.second] == 1) return false;
    --holders[change.second];
    ++holders[change.first->name];
    return true;
  };
  while (std::erase_if(names, is_blocked) > 0) {
  }
  Concerns::Successors changes;
  for (auto& [entry, name] : names) changes[std::exchange(entry->name, name)] = {name};
  return changes;
}

}  // namespace tensorgraft
