// The steps of Pairing for an optimizer's slots and counters.

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/optimizer_link.h"
#include "graft/globs.h"
#include "graft/pairing.h"

namespace tensorgraft {

void Pairing::pair_slots() {
  const bool has_no_model = is_named_state_alone(plan_.target);
  for (Decision& decision : plan_.decisions) {
    if (decision.target->role != Role::slot) continue;
    const bool is_table =
        decision.target->variable.empty() && TableColumn::parse(decision.target->name);
    if (is_table || has_no_model) {
      pair_slot_by_name(decision);
    } else {
      pair_slot(decision);
    }
  }
  pair_unassigned_slots();
}

void Pairing::pair_counters() {
  // A target may lack slots only because its optimizer makes them at the first step.
  bool has_slots = !source_slots_.empty();
  bool restores_slots = false;
  std::size_t fresh_slots = 0;
  for (const Decision& decision : plan_.decisions) {
    if (decision.target->role != Role::slot) continue;
    has_slots = true;
    restores_slots |= decision.takes_source() && decision.derivation == Derivation::none;
    if (!decision.takes_source()) ++fresh_slots;
  }
  bool restores_counters = false;
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (target.role != Role::optimizer || keep_if_excluded(decision)) continue;
    if (!restores_slots && keep_if_not_selected(decision)) continue;
    const Entry* source = source_by_name(target);
    // A counter that goes by its position may be something else on the other side.
    if (source == nullptr || (!facts_of(target).label.empty() && source->role != Role::optimizer)) {
      decision.keep(Cause::optimizer_state_absent);
    } else if (names_hyperparameter(shown_name(target)) && !options_.resume &&
               !map_.contains(&target)) {
      decision.keep(Cause::hyperparameter);
    } else if (has_slots && !restores_slots && !map_.contains(&target)) {
      // Adam's step count with fresh moments would skip the bias correction that they need.
      decision.keep(Cause::no_slot_restored);
    } else {
      decision.source = source;
      decision.settle();
      restores_counters = true;
    }
  }
  if (restores_counters && fresh_slots > 0) {
    plan_.notes.push_back(formatted("the optimizer's counters come from the source, with {} fresh",
                                    counted(fresh_slots, "slot")));
  }
}

/// The slot of a source variable that is of the same kind as `target`.
const Entry* Pairing::slot_of(const Entry& variable, const Entry& target) const {
  const Entry* same_name = nullptr;
  const auto [first, last] = source_slots_.equal_range(variable.name);
  for (auto slot = first; slot != last; ++slot) {
    if (slot->second->slot == target.slot) return slot->second;
    // An edit may have renamed the optimizer, which is part of a slot's kind.
    if (slot->second->name == target.name && slot->second->origin != target.name)
      same_name = slot->second;
  }
  for (const Entry* tied : plan_.source.tied_to(variable)) {
    for (auto [slot, end] = source_slots_.equal_range(tied->name); slot != end; ++slot) {
      if (slot->second->slot == target.slot) return slot->second;
    }
  }
  return same_name;
}

void Pairing::pair_slot(Decision& decision) const {
  const Entry& target = *decision.target;
  const Entry* variable = target.variable.empty() ? nullptr : plan_.target.find(target.variable);
  const Decision* leader = decision.variable =
      variable != nullptr ? &plan_.decision_on(*variable) : nullptr;
  if (keep_if_excluded(decision)) return;

  const bool is_listed = map_.contains(&target);
  if (leader != nullptr && leader->cause == Cause::requested &&
      !(is_listed && leader->flag == listed_only_flag)) {
    return decision.keep(Cause::requested, leader->flag);
  }
  if (!is_listed && leader == nullptr) return decision.keep(Cause::variable_uncertain);
  const bool is_led = leader != nullptr && leader->source != nullptr;
  if (!is_listed && !is_led) return decision.keep(Cause::variable_not_restored);

  const Entry* source = is_listed ? map_.at(&target) : slot_of(*leader->source, target);
  if (source == nullptr) {
    const Entry* same_name = plan_.source.find(target.name);
    const bool uncertain =
        same_name != nullptr && same_name->role == Role::slot && same_name->variable.empty();
    return decision.keep(uncertain ? Cause::variable_uncertain : Cause::optimizer_state_absent);
  }
  take(decision, *source);
  if (!is_listed && !leader->takes_source()) decision.cause = Cause::variable_not_restored;
  decision.follow(is_led ? *leader : Decision(decision));
}

/// The slot of a key-value table is a table of its own, which its keys align with the weights.
/// An optimizer that is saved apart from its model has no weights to follow either.
void Pairing::pair_slot_by_name(Decision& decision) const {
  if (keep_if_excluded(decision) || keep_if_not_selected(decision)) return;
  const Entry* source = source_by_name(*decision.target);
  if (source == nullptr) return decision.keep(Cause::optimizer_state_absent);
  take(decision, *source);
  const auto widens_alike = [&](const Decision* table) {
    return table->takes_length && table->status == GraftStatus::resized &&
           table->from().shape().back() == decision.from().shape().back();
  };
  if (decision.takes_length && decision.from().shape() != decision.shape())
    decision.may_resize |= std::ranges::any_of(plan_.weights, widens_alike);
  decision.follow(Decision(decision));
}

/// A file may give a slot's kind but not say to which of several weights of one shape it belongs.
/// That does not matter if each of those weights comes over as it is, from its own place.
void Pairing::pair_unassigned_slots() const {
  const auto is_unassigned = [](const Entry& entry) {
    return entry.role == Role::slot && entry.variable.empty() && !entry.slot.empty();
  };
  struct Group {
    std::vector<const Entry*> sources;
    std::vector<Decision*> targets;
  };
  // By the shape and the kind of their slots.
  std::map<std::pair<Shape, std::string_view>, Group> groups;
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (decision.cause == Cause::variable_uncertain && is_unassigned(target))
      groups[{target.tensor.shape(), target.slot}].targets.push_back(&decision);
  }
  if (groups.empty()) return;
  for (const Entry& entry : plan_.source.entries()) {
    if (is_unassigned(entry)) groups[{entry.tensor.shape(), entry.slot}].sources.push_back(&entry);
  }
  std::set<Shape> changed;
  for (const Entry* entry : plan_.unplaced) changed.insert(entry->tensor.shape());
  for (const Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (target.role != Role::weight ||
        (decision.status == GraftStatus::restored && !decision.source->lineage &&
         decision.source->origin == target.name))
      continue;
    changed.insert(target.tensor.shape());
    if (decision.counterpart != nullptr) changed.insert(decision.counterpart->tensor.shape());
  }
  for (const auto& [key, group] : groups) {
    if (changed.contains(key.first) || group.sources.size() != group.targets.size()) continue;
    for (std::size_t i = 0; Decision* decision : group.targets) {
      decision->cause = Cause::none;
      decision->source = group.sources[i++];
      decision->settle();
    }
  }
}

}  // namespace tensorgraft
