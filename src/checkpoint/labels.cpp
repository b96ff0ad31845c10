#include "checkpoint/labels.h"

#include <algorithm>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

bool is_positional(const Entry& entry) {
  return !facts_of(entry).label.empty() || !facts_of(entry).place.empty();
}

std::string place_key(const Entry& entry) {
  return facts_of(entry).place.empty() ? entry.name : facts_of(entry).place;
}

/// A label decides only the indices of a place, so a teacher's weight is never taken for its
/// student's. A numbered series has one key, and so pairs nothing.
std::string label_key(const Entry& entry) {
  const std::string label = chosen_label(entry);
  return label.empty() ? label : Position(place_key(entry)).skeleton + label;
}

/// An edit that moves a weight drops its label, so the user's word goes before any label.
std::string unlabelled_place_key(const Entry& entry) {
  return facts_of(entry).label.empty() ? place_key(entry) : "";
}

/// Null for a key that several weights have.
std::unordered_map<std::string, const Entry*> weights_by(std::string (*key_of)(const Entry&),
                                                         const Checkpoint& checkpoint) {
  std::unordered_map<std::string, const Entry*> weights;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::weight || relation_of(entry) == Relation::average) continue;
    const auto [known, is_new] = weights.emplace(key_of(entry), &entry);
    if (!is_new) known->second = nullptr;
  }
  weights.erase("");
  return weights;
}

}  // namespace

std::string chosen_label(const Entry& entry) {
  if (facts_of(entry).label.empty()) return {};
  std::string label;
  bool is_chosen = false;
  for (const std::string_view segment : split(facts_of(entry).label, '/')) {
    label.append(" ").append(without_serial(segment));
    is_chosen |= !is_keras_default_name(without_serial(segment));
  }
  return is_chosen ? label : "";
}

Counterparts pair_by_labels(const Checkpoint& source, const Checkpoint& target) {
  if (std::ranges::none_of(source.entries(), is_positional) &&
      std::ranges::none_of(target.entries(), is_positional)) {
    return {};
  }
  Counterparts pairs;
  std::unordered_set<const Entry*> taken;
  for (const auto& [source_key, target_key] :
       {std::pair(&unlabelled_place_key, &place_key), std::pair(&label_key, &label_key),
        std::pair(&place_key, &place_key)}) {
    const auto sources = weights_by(source_key, source);
    for (const auto& [key, to] : weights_by(target_key, target)) {
      const auto from = sources.find(key);
      if (to == nullptr || from == sources.end() || from->second == nullptr) continue;
      if (!pairs.contains(to) && taken.insert(from->second).second) pairs.emplace(to, from->second);
    }
  }
  for (const Entry& entry : target.entries()) {
    if (taken.contains(source.find(entry.name))) pairs.emplace(&entry, nullptr);
  }
  return pairs;
}

}  // namespace tensorgraft
