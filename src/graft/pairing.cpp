#include "graft/pairing.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "checkpoint/optimizer_link.h"
#include "graft/globs.h"
#include "graft/key_value.h"
#include "graft/name_map.h"
#include "tensor/quantization.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

constexpr const char* listed_only_flag = "--listed-only";

void keep(Decision& decision, Cause cause, std::string flag = {}) {
  decision.cause = cause;
  decision.flag = std::move(flag);
}

/// Such a tensor is a number in the new model's graph, or says how its table is cut into parts.
bool describes_its_model(const Entry& entry) {
  return facts_of(entry).is_literal || entry.name.ends_with("_output_segments_tensor") ||
         entry.name.ends_with(side_table_mark);
}

/// Marks entries of one checkpoint, and with each all that are tied to it.
class Marks {
 public:
  explicit Marks(const Checkpoint& checkpoint)
      : first_(checkpoint.all_entries().data()), is_marked_(checkpoint.all_entries().size()) {}

  void add(const Entry* entry) {
    if (entry == nullptr) return;
    is_marked_[entry - first_] = true;
    if (entry->tie != 0) ties_.insert(entry->tie);
  }
  bool has(const Entry& entry) const {
    return is_marked_[&entry - first_] || ties_.contains(entry.tie);
  }

 private:
  const Entry* first_;
  std::vector<bool> is_marked_;
  std::set<std::uint32_t> ties_;
};

}  // namespace

Pairing::Pairing(Plan& plan, const GraftOptions& options)
    : plan_(plan),
      options_(options),
      map_(resolve_map(options.map, plan.source, plan.target)),
      by_label_(pair_by_labels(plan.source, plan.target)),
      fills_(options.fill, plan.target, "--fill") {
  require_matches(plan.target, options.exclude, "--exclude");
  require_matches(plan.target, options.zero, "--zero");
  require_matches(plan.target, options.only, "--only");
  require_matches(plan.target, options.resize, "--resize");
  fills_.require_one_of({"auto", "zeros", "init", "mean"});
  if (options.listed_only && options.map.empty())
    throw invalid_argument("--listed-only needs a --map that lists something");
  for (const Entry& entry : plan.source.entries()) {
    if (entry.role == Role::slot) source_slots_.emplace(entry.variable, &entry);
    if (relation_of(entry) == Relation::average)
      source_averages_.emplace(std::pair(entry.variable, entry.slot), &entry);
  }
}

void Pairing::pair_weights() {
  Marks placed(plan_.source);
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (target.role != Role::weight && target.role != Role::step) continue;
    decision.counterpart = source_by_name(target);
    decision.is_mapped = is_mapped(target);
    placed.add(decision.counterpart);
    if (averaged_variable(target) == nullptr && !repeats_a_tie(plan_.target, target))
      pair_weight(decision);
  }
  for (const Entry& entry : plan_.source.entries()) {
    if (entry.role == Role::weight && leader_of(entry).empty() && !placed.has(entry) &&
        !facts_of(entry).is_literal)
      plan_.unplaced.push_back(&entry);
  }
}

void Pairing::pair_followers() {
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (target.role == Role::weight && repeats_a_tie(plan_.target, target))
      pair_tied_name(decision);
  }
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (target.role == Role::weight && averaged_variable(target) != nullptr) pair_average(decision);
  }
  const bool has_no_model = is_named_state_alone(plan_.target);
  for (Decision& decision : plan_.decisions) {
    if (decision.target->role != Role::slot) continue;
    const bool is_table =
        decision.target->variable.empty() && TableColumn::parse(decision.target->name);
    is_table || has_no_model ? pair_slot_by_name(decision) : pair_slot(decision);
  }
  pair_unassigned_slots();
}

/// A file may give a slot's kind but not say to which of several weights of one shape it belongs.
/// That does not matter if each of those weights comes over as it is, from its own place.
void Pairing::pair_unassigned_slots() const {
  const auto is_unassigned = [](const Entry& entry) {
    return entry.role == Role::slot && entry.variable.empty() && !entry.slot.empty();
  };
  std::map<std::pair<Shape, std::string_view>,
           std::pair<std::vector<const Entry*>, std::vector<Decision*>>>
      groups;
  for (Decision& decision : plan_.decisions) {
    const Entry& target = *decision.target;
    if (decision.cause == Cause::variable_uncertain && is_unassigned(target))
      groups[{target.tensor.shape(), target.slot}].second.push_back(&decision);
  }
  if (groups.empty()) return;
  for (const Entry& entry : plan_.source.entries()) {
    if (is_unassigned(entry)) groups[{entry.tensor.shape(), entry.slot}].first.push_back(&entry);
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
  for (const auto& [key, sides] : groups) {
    if (changed.contains(key.first) || sides.first.size() != sides.second.size()) continue;
    for (std::size_t i = 0; Decision* decision : sides.second) {
      decision->cause = Cause::none;
      decision->source = sides.first[i++];
      decision->settle();
    }
  }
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
      keep(decision, Cause::optimizer_state_absent);
    } else if (names_hyperparameter(shown_name(target)) && !options_.resume &&
               !map_.contains(&target)) {
      keep(decision, Cause::hyperparameter);
    } else if (has_slots && !restores_slots && !map_.contains(&target)) {
      // Adam's step count with fresh moments would skip the bias correction that they need.
      keep(decision, Cause::no_slot_restored);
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

void Pairing::list_unused() {
  Marks used(plan_.source);
  for (const Decision& decision : plan_.decisions) {
    if (decision.takes_source()) used.add(decision.source);
  }
  for (const auto& [decision, source] : tied_sources_) {
    if (decision->takes_source()) used.add(source);
  }
  for (const Entry& entry : plan_.source.entries()) {
    if (!is_bookkeeping(entry) && !facts_of(entry).is_literal && !used.has(entry))
      plan_.unused.push_back(&entry);
  }
}

/// The variable of which a target is a moving average, or null.
const Entry* Pairing::averaged_variable(const Entry& entry) const {
  const Entry* variable =
      relation_of(entry) == Relation::average ? plan_.target.find(entry.variable) : nullptr;
  return variable != nullptr && relation_of(*variable) != Relation::average ? variable : nullptr;
}

bool Pairing::is_mapped(const Entry& entry) const {
  return !map_.empty() && (map_.contains(&entry) || map_.contains(averaged_variable(entry)));
}

const Entry* Pairing::source_by_name(const Entry& target) const {
  for (const Counterparts* pairs : {&map_, &by_label_}) {
    if (const auto paired = pairs->find(&target); paired != pairs->end()) return paired->second;
  }
  const Entry* source = plan_.source.find(target.name);
  if (source != nullptr && is_bookkeeping(*source)) return nullptr;
  const Entry* variable = averaged_variable(target);
  if (variable == nullptr) return source;
  // An average comes with its variable. Under its own name it may be that of another.
  if (const Entry* weight = source_by_name(*variable)) {
    const auto average = source_averages_.find({weight->name, target.slot});
    if (average != source_averages_.end()) return average->second;
  }
  return source != nullptr && source->variable.empty() && !is_mapped(target) ? source : nullptr;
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

/// A format without aliases holds tied weights as copies, so it is the values that count.
bool Pairing::are_equal(const Entry& first, const Entry& other) const {
  if (other.tie != 0 && other.tie == first.tie) return true;
  const Tensor& a = first.tensor;
  const Tensor& b = other.tensor;
  if (a.has_values() && b.has_values())
    return same_quantization(a, b, options_.job) && same_values(a, b, options_.job);
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

bool Pairing::keep_if_excluded(Decision& decision) const {
  const Entry& target = *decision.target;
  const std::string* zero =
      target.role == Role::weight ? selecting(options_.zero, plan_.target, target) : nullptr;
  if (zero != nullptr) {
    decision.derivation = Derivation::zeros;
    keep(decision, Cause::requested, "--zero " + shell_word(*zero));
  } else if (const std::string* glob = selecting(options_.exclude, plan_.target, target)) {
    keep(decision, Cause::requested, "--exclude " + shell_word(*glob));
  }
  return decision.cause == Cause::requested;
}

bool Pairing::keep_if_not_selected(Decision& decision) const {
  const Entry& target = *decision.target;
  const auto is_listed = [&](const Entry* entry) { return is_mapped(*entry); };
  if (!options_.only.empty() && selecting(options_.only, plan_.target, target) == nullptr) {
    keep(decision, Cause::requested, "--only");
  } else if (options_.listed_only && !is_mapped(target) &&
             std::ranges::none_of(plan_.target.tied_to(target), is_listed)) {
    keep(decision, Cause::requested, listed_only_flag);
  }
  return decision.cause == Cause::requested;
}

void Pairing::take(Decision& decision, const Entry& source) const {
  const Entry& target = *decision.target;
  decision.source = &source;
  decision.takes_length = decision.has_paired_axes() && takes_any_length(plan_.target, target);
  decision.may_resize = selecting(options_.resize, plan_.target, target) != nullptr ||
                        &decision.from() != &source.tensor;
  const std::string_view fill = fills_.value_for(target).value_or("auto");
  if (fill == "zeros") decision.fill = Fill::zeros;
  if (fill == "init") decision.fill = Fill::init;
  if (fill == "mean") decision.fill = Fill::mean;
}

/// Any name of a tied group selects or fills them all.
void Pairing::pair_weight(Decision& decision) {
  const Entry& target = *decision.target;
  if (keep_if_excluded(decision)) return;
  if (target.role == Role::step) {
    if (!options_.include_global_step && !options_.resume) return keep(decision, Cause::step);
  } else if (keep_if_not_selected(decision)) {
    return;
  }
  if (describes_its_model(target)) return keep(decision, Cause::describes_the_target);

  const Entry* source = target.tie == 0 ? decision.counterpart : nullptr;
  for (const Entry* name : plan_.target.tied_to(target)) {
    const Entry* own = options_.listed_only && !is_mapped(*name) ? nullptr : source_by_name(*name);
    if (own == nullptr) continue;
    tied_sources_.emplace(&decision, own);
    if (source != nullptr && !are_equal(*source, *own)) decision.cause = Cause::tied_sources_differ;
    if (source == nullptr) source = own;
  }
  if (source == nullptr && plan_.target.tied_to(target).empty()) source = decision.counterpart;
  // A live Keras model lists the state of each dropout among its variables.
  if (source == nullptr && last_segment(target.name, '/') == "seed_generator_state")
    return keep(decision, Cause::random_state_absent);
  if (source == nullptr) {
    decision.status = GraftStatus::missing;
    decision.cause = Cause::absent;
    return;
  }
  decision.counterpart = source;
  take(decision, *source);
  plan_.weights.push_back(&decision);
}

/// The group has one decision, but each name tells of its own source if it has one.
void Pairing::pair_tied_name(Decision& decision) const {
  const Decision own = decision;
  decision = plan_.decision_on(*plan_.target.tied_to(*own.target).front());
  decision.target = own.target;
  if (own.counterpart == nullptr) return;
  decision.counterpart = own.counterpart;
  if (decision.takes_source() && (own.is_mapped || !options_.listed_only))
    decision.source = own.counterpart;
}

void Pairing::pair_average(Decision& decision) const {
  const Decision& leader = plan_.decision_on(*averaged_variable(*decision.target));
  decision.variable = &leader;
  if (keep_if_excluded(decision) || keep_if_not_selected(decision)) return;
  if (decision.counterpart != nullptr) {
    take(decision, *decision.counterpart);
    decision.has_paired_axes() && leader.source != nullptr ? decision.follow(leader)
                                                           : decision.settle();
    return;
  }
  // A fresh average is a copy of the variable's random start.
  decision.status = leader.status;
  decision.cause = leader.takes_source() ? Cause::none : Cause::variable_not_restored;
  if (leader.takes_source()) {
    decision.source = leader.source;
    decision.derivation = Derivation::variable;
  }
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
    return keep(decision, Cause::requested, leader->flag);
  }
  if (!is_listed && leader == nullptr) return keep(decision, Cause::variable_uncertain);
  const bool is_led = leader != nullptr && leader->source != nullptr;
  if (!is_listed && !is_led) return keep(decision, Cause::variable_not_restored);

  const Entry* source = is_listed ? map_.at(&target) : slot_of(*leader->source, target);
  if (source == nullptr) {
    const Entry* same_name = plan_.source.find(target.name);
    const bool uncertain =
        same_name != nullptr && same_name->role == Role::slot && same_name->variable.empty();
    return keep(decision, uncertain ? Cause::variable_uncertain : Cause::optimizer_state_absent);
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
  if (source == nullptr) return keep(decision, Cause::optimizer_state_absent);
  take(decision, *source);
  const auto widens_alike = [&](const Decision* table) {
    return table->takes_length && table->status == GraftStatus::resized &&
           table->from().shape().back() == decision.from().shape().back();
  };
  if (decision.takes_length && decision.from().shape() != decision.shape())
    decision.may_resize |= std::ranges::any_of(plan_.weights, widens_alike);
  decision.follow(Decision(decision));
}

}  // namespace tensorgraft
