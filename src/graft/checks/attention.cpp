#include "graft/advice/attention.h"

#include <algorithm>

#include "base/format.h"
#include "checkpoint/lineage.h"
#include "checkpoint/settings.h"
#include "graft/checks/checks.h"

namespace tensorgraft {
namespace {

Choice::Option rows_stay(const Plan& plan, const Decisions& decisions, std::string when) {
  return {accept_flags_for("setting", decisions, plan), std::move(when)};
}

/// Few types of model rotate neighbouring rows. So if one side does, a transformers model whose
/// layout is unknown likely differs from it.
bool may_differ_in_rotation(const AttentionLayout& one, const AttentionLayout& other,
                            const Checkpoint& other_model) {
  const SettingsPtr& settings = other_model.traits().settings;
  return one.rotary == RotaryLayout::pairs && other.rotary == RotaryLayout::unknown &&
         settings->library == "transformers" &&
         AttentionLayout(settings.get()).rotary == RotaryLayout::unknown;
}

void check_rotation(const Plan& plan, const AttentionLayout& from, const AttentionLayout& to,
                    bool may_suggest, Auditor& auditor) {
  const bool differ = from.rotates() && to.rotates() && from.rotary != to.rotary;
  if (!differ && !may_differ_in_rotation(from, to, plan.target) &&
      !may_differ_in_rotation(to, from, plan.source))
    return;
  const Decisions unmoved = unmoved_queries_and_keys(plan);
  if (unmoved.empty()) return;
  const Flags flags = differ ? rotary_flags(plan, to.rotary) : Flags();
  Advice advice{.question = "in which order should each head's rows be?",
                .options = rotary_options(plan)};
  if (!flags.empty()) advice.options.push_back({flags, "the settings are true of the weights"});
  advice.options.push_back(rows_stay(plan, unmoved, "they are in the new model's order already"));
  auditor.add({"setting", target_names(unmoved),
               formatted("the rotary layout of these is {} in the source and {} in the target, and "
                         "no --rotary reorders their rows",
                         name_of(from.rotary), name_of(to.rotary))},
              may_suggest && !flags.empty() ? Advice{.suggestions = flags} : advice);
}

void check_rotary_edits(const Plan& plan, const AttentionLayout& to, Auditor& auditor) {
  Decisions misplaced;
  for (const Decision* weight : plan.weights) {
    const RotaryLayout layout = edited_rotary_layout(*weight->source);
    if (weight->takes_source() && layout != RotaryLayout::unknown && layout != to.rotary)
      misplaced.push_back(weight);
  }
  if (misplaced.empty()) return;
  auditor.add({"setting", target_names(misplaced),
               formatted("the target's rotary layout is {}, but --rotary gives these the other one",
                         name_of(to.rotary))},
              {.question = "is that meant? If not, change or remove the --rotary",
               .options = {rows_stay(plan, misplaced, "the new model's code reads that layout")}});
}

void check_fusion(const Plan& plan, const AttentionLayout& from, const AttentionLayout& to,
                  Auditor& auditor) {
  if (from.qkv == to.qkv || from.qkv == QkvLayout::unknown || to.qkv == QkvLayout::unknown ||
      from.key_heads < 2)
    return;
  Decisions whole = unmoved_queries_and_keys(plan);
  std::erase_if(whole, [&](const Decision* one) {
    const bool is_joined = regions_of(*one->source).size() > 1;
    return is_joined || !plan.target_layers().is(*one->target, matching::is::value);
  });
  if (whole.empty()) return;
  auditor.add({"setting", target_names(whole),
               formatted("only the {} stores these head by head. Take them apart with --split and "
                         "join them with --concat, and write that side's axis as AXIS/{}",
                         from.qkv == QkvLayout::by_head ? "source" : "target", from.key_heads)},
              {.question = "do both sides order queries, keys and values alike?",
               .options = {rows_stay(plan, whole, "they do, whatever the types of model say")}});
}

}  // namespace

void check_attention(const Plan& plan, bool may_suggest, Auditor& auditor) {
  const AttentionLayout to(plan.target);
  if (to.rotates()) check_rotary_edits(plan, to, auditor);
  if (!plan.source.traits().settings || !plan.target.traits().settings) return;
  const AttentionLayout from(plan.source);
  check_rotation(plan, from, to, may_suggest, auditor);
  check_fusion(plan, from, to, auditor);
}

}  // namespace tensorgraft
