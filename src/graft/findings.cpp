#include "graft/findings.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/box.h"
#include "base/format.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "graft/groups.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

bool looks_like_output_layer(std::string_view name) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"logit", "head", "output", "classifier", "softmax",
                                              "decoder"},
      [&](std::string_view word) { return contains(lower, word); });
}

std::string shape_change(const Decision& decision) {
  return formatted("{} -> {}", to_string(decision.from().shape()),
                   to_string(decision.target->tensor.shape()));
}

std::string describe_resize(const Decision& decision) {
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  std::string text = shape_change(decision);
  bool grows = false;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const std::string unit = axis == 0 ? "row" : "column";
    if (decision.tokens && axis == decision.token_axis) {
      const std::int64_t shared = decision.tokens->shared();
      text += formatted(", {} moved by token, {} dropped, {} new", counted(shared, unit),
                        std::max<std::int64_t>(from[axis] - shared, 0), to[axis] - shared);
      grows |= to[axis] > shared;
      continue;
    }
    if (from[axis] == to[axis]) continue;
    text += formatted(", {} {}", counted(std::abs(to[axis] - from[axis]), unit),
                      to[axis] > from[axis] ? "added" : "cut");
    if (axis > 1) text += formatted(" on axis {}", axis);
    grows |= to[axis] > from[axis];
  }
  if (!grows) return text;
  if (decision.fill == Fill::mean) return text + " (the mean)";
  if (decision.fill == Fill::init) return text + " (initial values)";
  const bool is_output =
      decision.target->role == Role::weight && looks_like_output_layer(decision.target->name);
  return text + (is_output ? " (zeros; for an output layer, try --fill mean)" : " (zeros)");
}

std::string describe_shapes(const Decision& decision) {
  const Shape& from = decision.from().shape();
  const Shape& to = decision.target->tensor.shape();
  std::string text =
      formatted("{} in the source, {} in the target", to_string(from), to_string(to));
  if (from.size() != to.size()) return text + ": the rank differs";
  return std::ranges::is_permutation(from, to) ? text + ": it looks transposed" : text;
}

std::string describe_absence(const Entry& target, const Inference* inference) {
  if (inference == nullptr) return "not in the source";
  if (const MatchedPair* pair = inference->pair_for(target))
    return "the source has it as " + some_of(pair->sources);
  const std::span<const std::string> candidates = inference->candidates_for(target);
  return candidates.empty() ? "not in the source" : "undecided; candidates: " + some_of(candidates);
}

}  // namespace

bool follows_its_variable(const Decision& decision) {
  const Decision* variable = decision.variable;
  return variable != nullptr && !variable->target->implied && variable->status == decision.status &&
         decision.status != GraftStatus::restored &&
         (decision.status != GraftStatus::kept || decision.flag == variable->flag);
}

std::vector<const Entry*> unplaced_sources(const Plan& plan) {
  std::vector<const Entry*> sources = plan.unused;
  if (sources.empty()) return sources;
  std::unordered_set<const Entry*> paired;
  for (const Decision* decision : plan.listed) paired.insert(decision->source);
  std::erase_if(sources, [&](const Entry* entry) {
    return plan.target.find(entry->name) != nullptr || paired.contains(entry);
  });
  return sources;
}

std::vector<std::string> unplaced_names(const Plan& plan, bool trained_only) {
  std::vector<std::string> names;
  for (const Entry* entry : unplaced_sources(plan)) {
    if (!trained_only || (entry->role == Role::weight && is_floating(entry->tensor.dtype())))
      names.push_back(entry->name);
  }
  return names;
}

std::string detail_of(const Decision& decision, const Inference* inference) {
  const DType to = decision.target->tensor.dtype();
  switch (decision.cause) {
    case Cause::requested: return "by " + decision.flag;
    case Cause::step: return "a step counter; --include-global-step takes the source's";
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
      return formatted("{} does not fit vocabularies of {} -> {} tokens, blank lines included",
                       shape_change(decision), decision.tokens->old_size(),
                       decision.tokens->new_size());
    case Cause::none: break;
  }
  std::vector<std::string> changes;
  if (decision.status == GraftStatus::resized) {
    if (decision.tokens || decision.from().shape() != decision.target->tensor.shape())
      changes.push_back(describe_resize(decision));
    if (const std::int64_t padded = padded_elements(decision.unresized_source()); padded > 0)
      changes.push_back(
          formatted("an earlier resize padded {}{}", counted(padded, "value"),
                    decision.fill == Fill::zeros ? "" : ", which the fill does not reach"));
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
  const auto add = [&](const Decisions& group, std::string label = "") {
    std::size_t slots = 0;
    for (const Decision* decision : group) slots += slots_of[decision];
    if (label.empty()) label = summary_of(target_names(group), plan.target.traits().separator);
    if (slots > 0) label += formatted(" (with {})", counted(slots, "slot"));
    findings.push_back({group[0]->status, group.size() + slots, std::move(label),
                        detail_of(*group[0], inference)});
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
    add(group, globs.size() == 1 ? printable(globs[0]) : "");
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
