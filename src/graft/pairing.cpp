#include "graft/pairing.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "graft/key_value.h"
#include "graft/name_map.h"
#include "tensor/quantization.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

/// Such a tensor is a number in the new model's graph, or says how its table is cut into parts.
bool describes_its_model(const Entry& entry) {
  return facts_of(entry).is_literal || entry.name.ends_with("_output_segments_tensor") ||
         entry.name.ends_with(side_table_mark);
}

/// A set of entries of one checkpoint. With each entry it has all that are tied to it.
class EntrySet {
 public:
  explicit EntrySet(const Checkpoint& checkpoint)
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
  EntrySet placed(plan_.source);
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
}

void Pairing::list_unused() {
  EntrySet used(plan_.source);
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
    decision.keep(Cause::requested, "--zero " + shell_word(*zero));
  } else if (const std::string* glob = selecting(options_.exclude, plan_.target, target)) {
    decision.keep(Cause::requested, "--exclude " + shell_word(*glob));
  }
  return decision.cause == Cause::requested;
}

bool Pairing::keep_if_not_selected(Decision& decision) const {
  const Entry& target = *decision.target;
  const auto is_listed = [&](const Entry* entry) { return is_mapped(*entry); };
  if (!options_.only.empty() && selecting(options_.only, plan_.target, target) == nullptr) {
    decision.keep(Cause::requested, "--only");
  } else if (options_.listed_only && !is_mapped(target) &&
             std::ranges::none_of(plan_.target.tied_to(target), is_listed)) {
    decision.keep(Cause::requested, listed_only_flag);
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

/// Tied names are decided together: a flag or a source for any one of them counts for all.
void Pairing::pair_weight(Decision& decision) {
  const Entry& target = *decision.target;
  if (keep_if_excluded(decision)) return;
  if (target.role == Role::step) {
    if (!options_.include_global_step && !options_.resume) return decision.keep(Cause::step);
  } else if (keep_if_not_selected(decision)) {
    return;
  }
  if (describes_its_model(target)) return decision.keep(Cause::describes_the_target);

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
    return decision.keep(Cause::random_state_absent);
  if (source == nullptr) {
    decision.status = GraftStatus::missing;
    decision.cause = Cause::absent;
    return;
  }
  decision.counterpart = source;
  take(decision, *source);
  plan_.weights.push_back(&decision);
}

/// A tied name copies the decision of its group's first name, but reports its own source if it has
/// one.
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
    if (decision.has_paired_axes() && leader.source != nullptr) return decision.follow(leader);
    return decision.settle();
  }
  // A fresh average is a copy of the variable's random start.
  decision.status = leader.status;
  decision.cause = leader.takes_source() ? Cause::none : Cause::variable_not_restored;
  if (leader.takes_source()) {
    decision.source = leader.source;
    decision.derivation = Derivation::variable;
  }
}

}  // namespace tensorgraft
