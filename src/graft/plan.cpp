#include "graft/plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/labels.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "graft/name_map.h"
#include "match/dtypes.h"
#include "tensor/quantization.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

constexpr const char* listed_only_flag = "--listed-only";

struct FillRule {
  /// Empty for the bare form.
  std::string glob;
  Fill fill;
};

FillRule parse_fill(std::string_view text) {
  const std::string glob(parent_of(text, '='));
  const std::string_view name = last_segment(text, '=');
  if (name == "zeros") return {glob, Fill::zeros};
  if (name == "init") return {glob, Fill::init};
  if (name == "mean") return {glob, Fill::mean};
  throw invalid_argument("--fill takes zeros, init or mean, not {}", in_quotes(name));
}

/// Decides on weights first, then on slots, which follow their variables, and last on the
/// optimizer's counters, which follow the slots.
class Planner {
 public:
  Planner(Plan& plan, const GraftOptions& options)
      : plan_(plan),
        options_(options),
        map_(resolve_map(options.map, plan.source, plan.target)),
        by_label_(pair_by_labels(plan.source, plan.target)) {
    require_matches(plan.target, options.exclude, "--exclude");
    require_matches(plan.target, options.only, "--only");
    require_matches(plan.target, options.resize, "--resize");
    if (options.listed_only && options.map.empty()) {
      throw invalid_argument("--listed-only needs a --map that lists something");
    }
    for (const std::string& text : options.fill) {
      const FillRule& rule = fills_.emplace_back(parse_fill(text));
      if (!rule.glob.empty()) require_matches(plan.target, {&rule.glob, 1}, "--fill");
    }
    std::ranges::stable_partition(fills_, [](const FillRule& rule) { return rule.glob.empty(); });
    for (const VocabularyChange& change : options.vocab) {
      require_matches(plan.target, {&change.glob, 1}, "--vocab");
      token_moves_.push_back(std::make_shared<TokenMoves>(change.old_path, change.new_path));
    }
    for (const Entry& entry : plan.source.entries()) {
      if (entry.role == Role::slot) source_slots_.emplace(entry.variable, &entry);
      if (relation_of(entry) == Relation::average)
        source_averages_.emplace(std::pair(entry.variable, entry.slot), &entry);
    }
  }

  void decide_all() {
    for (Decision& decision : plan_.decisions) {
      const Role role = decision.target->role;
      if (role == Role::weight || role == Role::step) decide_weight(decision);
    }
    // A target may lack slots only because its optimizer makes them at the first step.
    bool has_slots = !source_slots_.empty();
    bool restores_slots = false;
    for (Decision& decision : plan_.decisions) {
      if (decision.target->role != Role::slot) continue;
      decide_slot(decision);
      has_slots = true;
      restores_slots |= decision.takes_source();
    }
    for (Decision& decision : plan_.decisions) {
      if (decision.target->role == Role::optimizer)
        decide_counter(decision, has_slots, restores_slots);
    }
  }

  std::size_t paired_by_label() const {
    return std::ranges::count_if(by_label_, [&](const auto& pair) {
      const Entry* source = decision_on(*pair.first).source;
      return source != nullptr && source->name != pair.first->name && !map_.contains(pair.first);
    });
  }

  std::vector<const Entry*> unused() const {
    std::unordered_set<const Entry*> used = equal_sources_;
    std::set<std::uint32_t> used_ties;
    for (const Decision& decision : plan_.decisions) {
      if (!decision.takes_source()) continue;
      used.insert(decision.source);
      if (decision.source->tie != 0) used_ties.insert(decision.source->tie);
    }
    std::vector<const Entry*> unused;
    for (const Entry& entry : plan_.source.entries()) {
      if (!is_bookkeeping(entry) && !used.contains(&entry) && !used_ties.contains(entry.tie)) {
        unused.push_back(&entry);
      }
    }
    return unused;
  }

 private:
  /// An entry and those tied to it. Any of their names selects or fills them all.
  using Names = std::vector<const Entry*>;

  Names names_of(const Entry& entry) const {
    const auto tied = plan_.target.tied_to(entry);
    return tied.empty() ? Names{&entry} : Names(tied.begin(), tied.end());
  }

  /// The variable of which a target is a moving average, or null.
  const Entry* averaged_variable(const Entry& entry) const {
    return relation_of(entry) == Relation::average ? plan_.target.find(entry.variable) : nullptr;
  }

  bool is_mapped(const Entry& entry) const {
    return map_.contains(&entry) || map_.contains(averaged_variable(entry));
  }

  /// What selects a variable selects its moving average too.
  const std::string* match(std::span<const std::string> globs, const Names& names) const {
    for (const Entry* entry : names) {
      for (const Entry* named : {entry, averaged_variable(*entry)}) {
        const std::string* glob = named != nullptr ? first_match(globs, named->name) : nullptr;
        if (glob != nullptr) return glob;
      }
    }
    return nullptr;
  }

  static void keep(Decision& decision, Cause cause, std::string flag = {}) {
    decision.cause = cause;
    decision.flag = std::move(flag);
  }

  bool keep_if_excluded(Decision& decision, const Names& names) const {
    const std::string* glob = match(options_.exclude, names);
    if (glob != nullptr) keep(decision, Cause::requested, "--exclude " + shell_word(*glob));
    return glob != nullptr;
  }

  bool keep_if_not_selected(Decision& decision, const Names& names) const {
    if (!options_.only.empty() && match(options_.only, names) == nullptr) {
      keep(decision, Cause::requested, "--only");
    } else if (options_.listed_only &&
               std::ranges::none_of(names, [&](const Entry* entry) { return is_mapped(*entry); })) {
      keep(decision, Cause::requested, listed_only_flag);
    }
    return decision.cause == Cause::requested;
  }

  const Entry* source_by_name(const Entry& target) const {
    for (const Counterparts* pairs : {&map_, &by_label_}) {
      if (const auto paired = pairs->find(&target); paired != pairs->end()) return paired->second;
    }
    const Entry* source = plan_.source.find(target.name);
    if (source != nullptr && is_bookkeeping(*source)) return nullptr;
    const Entry* variable = averaged_variable(target);
    if (variable == nullptr || relation_of(*variable) == Relation::average) return source;
    // An average comes with its variable. Under its own name it may be that of another.
    if (const Entry* weight = source_by_name(*variable)) {
      const auto average = source_averages_.find({weight->name, target.slot});
      if (average != source_averages_.end()) return average->second;
    }
    return source != nullptr && source->variable.empty() && !is_mapped(target) ? source : nullptr;
  }

  Decision& decision_on(const Entry& target) const {
    return plan_.decisions[&target - plan_.target.all_entries().data()];
  }

  void decide_weight(Decision& decision) {
    const Entry& target = *decision.target;
    if (repeats_a_tie(plan_.target, target)) {
      // One decision for the group, but each name tells of its own source if it has one.
      decision = decision_on(*plan_.target.tied_to(target).front());
      decision.target = &target;
      if (decision.takes_source() && equal_sources_.contains(source_by_name(target))) {
        decision.source = source_by_name(target);
      }
      return;
    }
    const Names names = names_of(target);
    if (keep_if_excluded(decision, names)) return;
    if (target.role == Role::step) {
      if (!options_.include_global_step && !options_.resume) return keep(decision, Cause::step);
    } else if (keep_if_not_selected(decision, names)) {
      return;
    }

    Names sources;
    for (const Entry* name : names) {
      const bool unlisted = options_.listed_only && name->role != Role::step && !is_mapped(*name);
      if (const Entry* source = unlisted ? nullptr : source_by_name(*name))
        sources.push_back(source);
    }
    if (sources.empty()) {
      decision.status = GraftStatus::missing;
      decision.cause = Cause::absent;
    } else if (!are_equal(sources)) {
      decision = {&target, sources.front(), GraftStatus::mismatch, Cause::tied_sources_differ};
    } else {
      decision.tokens = tokens_for(names);
      pair_with(decision, *sources.front(), match(options_.resize, names) != nullptr,
                fill_for(names));
      if (names.size() > 1 && decision.takes_source())
        equal_sources_.insert(sources.begin(), sources.end());
    }
  }

  /// A format without aliases holds tied weights as copies, so it is the values that count.
  bool are_equal(const Names& sources) const {
    const Tensor& first = sources.front()->tensor;
    return std::ranges::all_of(std::span(sources).subspan(1), [&](const Entry* other) {
      const Tensor& tensor = other->tensor;
      if (other->tie != 0 && other->tie == sources.front()->tie) return true;
      if (first.has_values() && tensor.has_values())
        return same_quantization(first, tensor, options_.job) &&
               same_values(first, tensor, options_.job);
      return first.dtype() == tensor.dtype() && first.shape() == tensor.shape();
    });
  }

  std::shared_ptr<const TokenMoves> tokens_for(const Names& names) const {
    for (std::size_t i = token_moves_.size(); i-- > 0;) {
      if (match({&options_.vocab[i].glob, 1}, names) != nullptr) return token_moves_[i];
    }
    return nullptr;
  }

  Fill fill_for(const Names& names) const {
    Fill fill = Fill::zeros;
    for (const FillRule& rule : fills_) {
      if (rule.glob.empty() || match({&rule.glob, 1}, names) != nullptr) fill = rule.fill;
    }
    return fill;
  }

  void decide_slot(Decision& decision) const {
    const Entry& target = *decision.target;
    const Entry* variable = target.variable.empty() ? nullptr : plan_.target.find(target.variable);
    if (variable != nullptr) decision.variable = &decision_on(*variable);
    const Fill fill = target.tensor.has_values() ? Fill::init : Fill::zeros;
    bool may_resize = match(options_.resize, {&target}) != nullptr;
    if (keep_if_excluded(decision, {&target})) return;

    const Decision* leader = decision.variable;
    if (leader != nullptr) may_resize |= leader->status == GraftStatus::resized;
    if (leader != nullptr && !target.tensor.shape().empty()) decision.tokens = leader->tokens;
    const bool is_listed = map_.contains(&target);
    if (leader != nullptr && leader->cause == Cause::requested &&
        !(is_listed && leader->flag == listed_only_flag)) {
      return keep(decision, Cause::requested, leader->flag);
    }
    if (is_listed) return pair_with(decision, *map_.at(&target), may_resize, fill);
    if (leader == nullptr) return keep(decision, Cause::variable_uncertain);
    if (leader->source == nullptr) return keep(decision, Cause::variable_not_restored);

    const Entry* source = slot_of(*leader->source, target);
    if (source == nullptr) {
      const Entry* same_name = plan_.source.find(target.name);
      const bool uncertain =
          same_name != nullptr && same_name->role == Role::slot && same_name->variable.empty();
      return keep(decision, uncertain ? Cause::variable_uncertain : Cause::optimizer_state_absent);
    }
    if (leader->takes_source()) return pair_with(decision, *source, may_resize, fill);
    decision = {&target, source, GraftStatus::mismatch, Cause::variable_not_restored, "",
                fill,    leader};
  }

  /// The slot of a source variable that is of the same kind as `target`.
  const Entry* slot_of(const Entry& variable, const Entry& target) const {
    const Entry* same_name = nullptr;
    const auto [first, last] = source_slots_.equal_range(variable.name);
    for (auto slot = first; slot != last; ++slot) {
      if (slot->second->slot == target.slot) return slot->second;
      // An edit may have renamed the optimizer, which is part of a slot's kind.
      if (slot->second->name == target.name && slot->second->origin != target.name) {
        same_name = slot->second;
      }
    }
    for (const Entry* tied : plan_.source.tied_to(variable)) {
      for (auto [slot, end] = source_slots_.equal_range(tied->name); slot != end; ++slot) {
        if (slot->second->slot == target.slot) return slot->second;
      }
    }
    return same_name;
  }

  void decide_counter(Decision& decision, bool has_slots, bool restores_slots) const {
    const Entry& target = *decision.target;
    if (keep_if_excluded(decision, {&target})) return;
    if (!restores_slots && keep_if_not_selected(decision, {&target})) return;
    const Entry* source = source_by_name(target);
    if (source == nullptr) return keep(decision, Cause::optimizer_state_absent);
    // Adam's step count with fresh moments would skip the bias correction that they need.
    if (has_slots && !restores_slots && !map_.contains(&target)) {
      return keep(decision, Cause::no_slot_restored);
    }
    pair_with(decision, *source, false, Fill::zeros);
  }

  Plan& plan_;
  const GraftOptions& options_;
  Counterparts map_;
  Counterparts by_label_;
  /// Bare rules first, so that the last match wins.
  std::vector<FillRule> fills_;
  /// One for each of the options' vocabulary changes.
  std::vector<std::shared_ptr<const TokenMoves>> token_moves_;
  /// By the name of their variable.
  std::unordered_multimap<std::string_view, const Entry*> source_slots_;
  /// By the name of their variable, and their kind.
  std::map<std::pair<std::string, std::string>, const Entry*> source_averages_;
  /// Sources of tied groups, which are all used though one is read.
  std::unordered_set<const Entry*> equal_sources_;
};

}  // namespace

const Entry& Decision::unresized_source() const {
  const bool was_resized = source->lineage && source->lineage->unresized;
  return was_resized && source->tensor.shape() == target->tensor.shape()
             ? *source->lineage->unresized
             : *source;
}

bool can_resize(const Tensor& from, const Tensor& to) {
  return from.shape().size() == to.shape().size() && to.dtype() != DType::variant &&
         !from.impl().has_scales();
}

void pair_with(Decision& decision, const Entry& source, bool may_resize, Fill fill) {
  decision.source = &source;
  const Tensor& from = decision.from();
  const Tensor& to = decision.target->tensor;
  may_resize |= &from != &source.tensor;
  decision.status = GraftStatus::mismatch;
  if (!are_interchangeable(from.dtype(), to.dtype())) {
    decision.cause = Cause::dtype;
  } else if (decision.tokens) {
    const auto axis = decision.tokens->axis_in(from.shape(), to.shape(), may_resize);
    if (axis && can_resize(from, to)) {
      decision.status = GraftStatus::resized;
      decision.fill = fill;
      decision.token_axis = *axis;
    } else {
      decision.cause = Cause::vocabulary;
    }
  } else if (from.shape() == to.shape()) {
    const bool is_padded = padded_elements(decision.unresized_source()) > 0;
    decision.status = is_padded ? GraftStatus::resized : GraftStatus::restored;
    decision.fill = fill;
  } else if (may_resize && can_resize(from, to)) {
    decision.status = GraftStatus::resized;
    decision.fill = fill;
  } else {
    decision.cause = Cause::shape;
  }
}

Plan::Plan(Checkpoint edited_source, Checkpoint into, const GraftOptions& options)
    : source(std::move(edited_source)), target(std::move(into)) {
  decisions.reserve(target.all_entries().size());
  for (const Entry& entry : target.all_entries()) {
    decisions.push_back({&entry});
    if (!entry.implied && !is_bookkeeping(entry)) listed.push_back(&decisions.back());
  }
  Planner planner(*this, options);
  planner.decide_all();
  unused = planner.unused();
  paired_by_label = planner.paired_by_label();
}

std::size_t Plan::count(GraftStatus status) const {
  return std::ranges::count(listed, status, &Decision::status);
}

}  // namespace tensorgraft
