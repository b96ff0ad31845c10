#include "graft/advice/attention.h"

#include <algorithm>

#include "checkpoint/lineage.h"
#include "match/layout/heads.h"
#include "match/rules/rules.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;

/// The sizes of the heads, from whichever side states them.
AttentionLayout stated_heads(const Plan& plan) {
  const AttentionLayout from(plan.source);
  return from.head_size > 0 ? from : AttentionLayout(plan.target);
}

}  // namespace

Decisions unmoved_queries_and_keys(const Plan& plan) {
  const Layers& layers = plan.target_layers();
  Decisions unmoved;
  for (const Decision* weight : plan.weights) {
    const Entry& target = *weight->target;
    if (weight->takes_source() && relation_of(target) == Relation::none &&
        layers.layer_of(target) != nullptr && layers.is(target, is::query | is::key) &&
        !layers.is(target, is::buffer) && !is_reordered(*weight->source))
      unmoved.push_back(weight);
  }
  return unmoved;
}

Flags rotary_flags(const Plan& plan, RotaryLayout layout) {
  const AttentionLayout model = stated_heads(plan);
  std::vector<matching::EntryStep> steps;
  for (const Decision* weight : unmoved_queries_and_keys(plan)) {
    // The source has the target's layout of axes, but its own name and sizes.
    const auto step = matching::rotary_step(*plan.target_layers().layer_of(*weight->target),
                                            *weight->source, model, layout);
    if (!step) return {};
    steps.emplace_back(weight->source, *step);
  }
  return flags_of(matching::edits_for(plan.source, steps));
}

std::vector<Choice::Option> rotary_options(const Plan& plan) {
  using enum RotaryLayout;
  const RotaryLayout from = AttentionLayout(plan.source).rotary;
  const RotaryLayout to = AttentionLayout(plan.target).rotary;
  std::vector<Choice::Option> options;
  // A model of an unknown type that has a table of positions is taken to rotate nothing.
  const auto has_positions = [&](const Entry& entry) {
    return plan.target_layers().is(entry, is::position) && !plan.target_layers().is_buffer(entry);
  };
  if (from == unknown && to == unknown && std::ranges::any_of(plan.target.entries(), has_positions))
    return options;
  for (const auto& [before, after] : {std::pair(halves, pairs), std::pair(pairs, halves)}) {
    const bool is_open =
        (from == unknown && (to == unknown || to == after)) || (from == before && to == unknown);
    Flags flags = is_open ? rotary_flags(plan, after) : Flags();
    if (flags.empty()) continue;
    options.push_back({std::move(flags), std::string(matching::condition_for(after))});
  }
  return options;
}

}  // namespace tensorgraft
