#include "graft/report/findings.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "base/box.h"
#include "base/format.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "graft/globs.h"

namespace tensorgraft {
namespace {

std::string shape_change(const Decision& decision) {
  return formatted("{} -> {}", to_string(decision.from().shape()), to_string(decision.shape()));
}

std::string describe_move(const IndexMap& map, std::string_view unit) {
  std::string text = formatted("{} moved by {}", counted(map.kept(), unit), map.noun);
  const auto add = [&](std::int64_t count, std::string_view what,
                       std::span<const std::string> names) {
    if (count > 0 || map.noun == token_noun)
      text += formatted(", {} {}", std::max<std::int64_t>(count, 0), what);
    if (!names.empty()) text += formatted(" for {}", some_of(names));
  };
  add(map.from_size() - map.kept(), "dropped", map.dropped_blocks);
  add(map.to_size() - map.kept(), "new", map.new_blocks);
  return text;
}

std::string describe_resize(const Decision& decision) {
  constexpr std::array fills{"", "zeros", "initial values", "the mean", "ones", "random values"};
  std::string text = shape_change(decision);
  for (std::size_t axis = 0; axis < decision.axes.size(); ++axis) {
    const std::string unit = axis == 0 ? "row" : "column";
    const std::int64_t change = decision.size(axis) - decision.from().shape()[axis];
    if (const IndexMap* map = decision.map_of(axis)) {
      text += ", " + describe_move(*map, unit);
    } else if (change != 0) {
      text += formatted(", {} {}", counted(std::abs(change), unit), change > 0 ? "added" : "cut");
    } else {
      continue;
    }
    if (axis > 1) text += formatted(" on axis {}", axis);
    if (decision.added(axis) > 0)
      text += formatted(" ({})", fills.at(static_cast<std::size_t>(decision.axes[axis].fill)));
  }
  return text;
}

std::string describe_parts(const Decision& decision) {
  const auto strategy = [](std::int64_t parts) {
    return parts > 0 ? formatted("\"mod\" over {} parts", parts) : "their own order";
  };
  return formatted("the ids move from {} to {}", strategy(decision.source_mod_parts),
                   strategy(decision.target_mod_parts));
}

std::string describe_shapes(const Decision& decision) {
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  std::string text =
      formatted("{} in the source, {} in the target", to_string(from), to_string(to));
  if (from.size() != to.size()) return text + ": the rank differs";
  if (from == to)
    return "its indices cannot move with those of its variable, or of its norm's inputs";
  return std::ranges::is_permutation(from, to) ? text + ": it looks transposed" : text;
}

std::string describe_absence(const Entry& target, const Inference* inference) {
  if (inference == nullptr) return "not in the source";
  if (const MatchedPair* pair = inference->pair_for(target))
    return "the source has it as " + some_of(inference->shown(pair->sources));
  const std::vector<std::string> candidates = inference->shown(inference->candidates_for(target));
  return candidates.empty() ? "not in the source" : "undecided; candidates: " + some_of(candidates);
}

}  // namespace

bool follows_its_variable(const Decision& decision) {
  const Decision* variable = decision.variable;
  return variable != nullptr && !variable->target->implied && variable->status == decision.status &&
         decision.status != GraftStatus::restored && decision.derivation != Derivation::variable &&
         (decision.status != GraftStatus::kept || decision.flag == variable->flag);
}

std::vector<std::string> unplaced_names(const Plan& plan) {
  std::vector<std::string> names;
  if (plan.unused.empty()) return names;
  std::unordered_set<const Entry*> paired;
  for (const Decision* decision : plan.listed)
    paired.insert({decision->source, decision->counterpart});
  for (const Entry* entry : plan.unused) {
    if (!paired.contains(entry) &&
        (entry->role == Role::weight || plan.target.find(entry->name) == nullptr))
      names.push_back(shown_name(*entry));
  }
  return names;
}

std::string detail_of(const Decision& decision, const Inference* inference) {
  const DType to = decision.target->tensor.dtype();
  switch (decision.cause) {
    case Cause::requested: return "by " + decision.flag;
    case Cause::step: return "a step counter; --include-global-step takes the source's";
    case Cause::hyperparameter:
      return "a setting of the new optimizer; --resume takes the source's";
    case Cause::describes_the_target:
      if (facts_of(*decision.target).is_literal) return "a number in the new model's graph";
      return "says how the new model's table is cut into parts";
    case Cause::random_state_absent: return "a random generator's state, which the source lacks";
    case Cause::optimizer_state_absent: return "optimizer state that the source lacks";
    case Cause::variable_not_restored: return "slots of variables that are not restored";
    case Cause::variable_uncertain:
      return "positional optimizer state: the file does not say which parameter it belongs to";
    case Cause::no_slot_restored: return "optimizer counters, which come only with slots";
    case Cause::absent: return describe_absence(*decision.target, inference);
    case Cause::dtype:
      return formatted("{} in the source, {} in the target; only floats are cast",
                       name_of(decision.from().dtype()), name_of(to));
    case Cause::shape: return describe_shapes(decision);
    case Cause::tied_sources_differ:
      return "tied in the target, but their sources differ; --drop one from the source";
    case Cause::vocabulary:
      if (decision.from().impl().has_scales()) return "it is quantized, so its rows cannot move";
      return formatted("{} does not fit vocabularies of {}", shape_change(decision), decision.flag);
    case Cause::none: break;
  }
  if (decision.derivation == Derivation::variable)
    return "a new moving average, which starts from its restored variable";
  if (decision.derivation == Derivation::ftrl_linear)
    return "derived, so that FTRL keeps the restored weight";
  std::vector<std::string> changes;
  if (decision.source_mod_parts + decision.target_mod_parts > 0)
    changes.push_back(describe_parts(decision));
  if (decision.takes_length && decision.size(0) != decision.target->tensor.shape()[0] &&
      decision.status == GraftStatus::restored)
    changes.emplace_back("a key-value table, which takes the source's length");
  if (decision.status == GraftStatus::resized) {
    if (!decision.axes.empty()) changes.push_back(describe_resize(decision));
    if (const std::int64_t padded = padded_elements(decision.unresized_source()); padded > 0)
      changes.push_back(
          formatted("an earlier resize padded {}{}", counted(padded, "value"),
                    decision.fill != Fill::mean ? "" : ", which the fill does not reach"));
  }
  if (decision.source != nullptr && decision.from().dtype() != to) {
    changes.push_back(
        formatted("cast from {} to {}", name_of(decision.from().dtype()), name_of(to)));
  }
  return joined(changes, ", ");
}

std::vector<Finding> findings_of(const Plan& plan, const Inference* inference) {
  const auto pair_for = [&](const Decision* decision) {
    return inference != nullptr ? inference->pair_for(*decision->target) : nullptr;
  };
  std::map<const Decision*, std::size_t> slots_of;
  Decisions renamed;
  Decisions missing;
  Decisions others;
  for (const Decision* decision : plan.listed) {
    if (follows_its_variable(*decision)) {
      ++slots_of[decision->variable];
    } else if (decision->status == GraftStatus::missing) {
      (pair_for(decision) != nullptr ? renamed : missing).push_back(decision);
    } else if (!detail_of(*decision).empty()) {
      others.push_back(decision);
    }
  }
  std::vector<Finding> findings;
  const auto add = [&](const Decisions& group) {
    std::size_t slots = 0;
    for (const Decision* decision : group) slots += slots_of[decision];
    findings.push_back(
        {group[0]->status, group.size() + slots, group, detail_of(*group[0], inference)});
  };
  const auto evidence_for = [&](const Decision* one) { return pair_for(one)->evidence; };
  for (const Decisions& group : group_by(renamed, evidence_for)) {
    add(group);
    findings.back().evidence = evidence_for(group[0]);
    if (group.size() > 1)
      findings.back().cause =
          "the source has them under other names, such as " + some_of(pair_for(group[0])->sources);
  }
  for (const auto& [group, globs] : group_by_scope(missing, plan)) {
    add(group);
    const auto is_undecided = [&](const Decision* one) {
      return !inference->candidates_for(*one->target).empty();
    };
    if (inference != nullptr && group.size() > 1 && std::ranges::any_of(group, is_undecided))
      findings.back().cause = "no sure source";
  }
  const auto cause_of = [](const Decision* one) {
    return std::string(name_of(one->status)) + detail_of(*one);
  };
  for (const Decisions& group : group_by(others, cause_of)) add(group);
  return findings;
}

}  // namespace tensorgraft
