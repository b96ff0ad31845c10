#include "graft/advice.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/facts.h"
#include "graft/findings.h"
#include "graft/groups.h"
#include "match/rules.h"

namespace tensorgraft {
namespace {

using Flags = std::vector<std::string>;

/// Each choice costs a few passes over the target. Later ones appear once these are settled.
constexpr std::size_t most_choices = 16;
constexpr std::size_t most_caveats = 3;

void append(Flags& flags, Flags more) { std::ranges::move(more, std::back_inserter(flags)); }

/// graft has no flag for this edit: its own --resize takes a glob, and the sizes from the target.
bool is_resize(const Edit& edit) { return edit.verb == "resize"; }

Flags flags_of(std::span<const Edit> edits) {
  Flags flags;
  for (const Edit& edit : edits) {
    if (!is_resize(edit)) flags.push_back("--" + matching::line_of(edit));
  }
  return flags;
}

/// Spells the removal of a training checkpoint's prefix as --root, which also drops its optimizer.
Flags edit_flags_for(const Plan& plan, const GraftOptions& options, std::span<const Edit> edits) {
  const char separator = plan.source.traits().separator;
  const std::string node = weights_node_of(plan.source);
  if (edits.size() == 1 && edits[0].verb == "strip-prefix" && !node.empty() && !options.resume) {
    const std::string& prefix = edits[0].arguments[0];
    if (plan.taken() == 0 && below(prefix, node, separator) && prefix.ends_with(separator))
      return {"--root " + shell_word(parent_of(prefix, separator))};
  }
  return flags_of(edits);
}

Choice::Option exclusion(const Plan& plan, const Decisions& group, std::string_view when) {
  return {flags_for("--exclude", group, plan), formatted("{}, so the target's values stay", when)};
}

/// Makes one choice of the candidates that share a target.
void offer_candidates(const Plan& plan, const Inference& inference, Audit& audit) {
  std::vector<std::pair<std::set<const Decision*>, Choice>> choices;
  for (const MatchCandidate& candidate : inference.match().candidates()) {
    Decisions open;
    for (const std::string& name : candidate.targets) {
      const Decision& decision =
          plan.decisions[&plan.target.at(name) - plan.target.all_entries().data()];
      if (is_unsettled(&decision)) open.push_back(&decision);
    }
    if (open.empty()) continue;
    auto found = std::ranges::find_if(choices, [&](const auto& known) {
      return std::ranges::any_of(open, [&](auto* one) { return known.first.contains(one); });
    });
    if (found == choices.end() && choices.size() == most_choices) continue;
    if (found == choices.end()) found = choices.insert(found, {{}, {{}, candidate.doubt, {}}});
    found->first.insert(open.begin(), open.end());
    Flags flags = flags_of(candidate.edits);
    if (std::ranges::any_of(candidate.edits, is_resize))
      append(flags, flags_for("--resize", open, plan));
    if (flags.empty()) continue;
    found->second.options.push_back(
        {std::move(flags), "they should start from the source's " +
                               summary_of(candidate.sources, plan.source.traits().separator)});
  }
  for (auto& [members, choice] : choices) {
    const Decisions group(members.begin(), members.end());
    choice.tensors = target_names(group);
    choice.options.push_back(exclusion(plan, group, "they are new"));
    audit.choices.push_back(std::move(choice));
  }
}

/// Advises on the tensors that are still unsettled in a plan that has had the match's edits.
void advise_on_rest(const Plan& plan, const Inference& inference, Audit& audit) {
  Decisions missing;
  Decisions grown;
  Decisions resizable;
  Decisions unusable;
  for (const Decision* decision : plan.listed) {
    if (!is_unsettled(decision) || follows_its_variable(*decision) ||
        !inference.candidates_for(*decision->target).empty()) {
      continue;
    }
    const Tensor& wanted = decision->target->tensor;
    const MatchedPair* pair = inference.pair_for(*decision->target);
    if (decision->source == nullptr) {
      missing.push_back(decision);
    } else if (decision->cause != Cause::shape || !can_resize(decision->from(), wanted) ||
               facts_of(*decision->source).length_is_data ||
               std::ranges::is_permutation(decision->from().shape(), wanted.shape())) {
      unusable.push_back(decision);
    } else {
      (pair != nullptr && pair->op == MatchOp::resize ? grown : resizable).push_back(decision);
    }
  }
  const auto offer = [&](const Decisions& group, std::string question, std::string_view when) {
    audit.choices.push_back(
        {target_names(group), std::move(question), {exclusion(plan, group, when)}});
  };
  // Excluding all that is missing would leave a graft that restores nothing.
  if (plan.taken() + grown.size() + resizable.size() == 0) missing.clear();
  const std::vector<std::string> spare = unplaced_names(plan, true);
  if (spare.empty()) {
    append(audit.suggestions, flags_for("--exclude", missing, plan));
  } else if (!missing.empty()) {
    offer(missing,
          "no source was found for these, but the source has unused weights: " + some_of(spare),
          "they are new");
  }
  append(audit.suggestions, flags_for("--resize", grown, plan));
  offer_candidates(plan, inference, audit);
  if (!resizable.empty()) {
    offer(resizable, "these differ in size, and the files do not show which indices correspond",
          "their indices have new meanings");
    std::vector<Choice::Option>& options = audit.choices.back().options;
    options.insert(options.begin(),
                   {flags_for("--resize", resizable, plan), "each axis grew or shrank at its end"});
  }
  if (!unusable.empty())
    offer(unusable, "the sources of these do not fit", "no edit can make them fit");
}

/// A choice to add `flags`, if a pair that they bring about has a caveat.
std::optional<Choice> choice_for_caveats(const Decisions& changed, const Inference& inference,
                                         const Flags& flags) {
  Choice choice;
  std::vector<std::string> caveats;
  for (const Decision* decision : changed) {
    const MatchedPair* pair = inference.pair_for(*decision->target);
    if (pair == nullptr || pair->caveats.empty() || pair->op == MatchOp::resize) continue;
    choice.tensors.push_back(pair->target);
    for (const std::string& caveat : pair->caveats) {
      if (caveats.size() < most_caveats && std::ranges::count(caveats, caveat) == 0)
        caveats.push_back(caveat);
    }
  }
  if (caveats.empty()) return std::nullopt;
  choice.question =
      "the source has these, but their values may need more: " + joined(caveats, ". Also, ");
  choice.options = {
      {flags, "they need nothing more; otherwise amend the rules of `tensorgraft match`"}};
  return choice;
}

/// The decisions of `edited` that have another status or another source than in `plan`.
Decisions changed_decisions(const Plan& plan, const Plan& edited) {
  const auto outcome = [](const Decision* one) {
    const Entry* source = one->source;
    if (source == nullptr) return std::tuple(one->status, Shape(), std::string_view());
    return std::tuple(
        one->status, source->tensor.shape(),
        source->origin.empty() ? std::string_view(source->name) : source->origin.view());
  };
  Decisions changed;
  for (std::size_t i = 0; i < plan.listed.size(); ++i) {
    if (outcome(plan.listed[i]) != outcome(edited.listed[i])) changed.push_back(edited.listed[i]);
  }
  return changed;
}

}  // namespace

std::vector<std::string> add_advice(const Plan& plan, const GraftOptions& options,
                                    const Inference& inference, Audit& audit) {
  const Flags flags = edit_flags_for(plan, options, inference.edits());
  const bool has_candidates = std::ranges::any_of(plan.listed, [&](const Decision* decision) {
    return is_unsettled(decision) && !inference.candidates_for(*decision->target).empty();
  });
  if (options.infer_edits || flags.empty()) {
    if (has_candidates && !flags.empty()) {
      audit.choices.push_back({{},
                               "the edits in the next choices follow those of --auto, which come "
                               "last unless they are spelled out",
                               {{flags, "you take one of those edits"}}});
    }
    advise_on_rest(plan, inference, audit);
    return {};
  }
  std::vector<Edit> edits;
  std::ranges::remove_copy_if(inference.edits(), std::back_inserter(edits), is_resize);
  std::optional<Plan> edited;
  try {
    edited.emplace(apply_edits(plan.source, edits), plan.target, options);
  } catch (const Error&) {
    if (options.map.empty()) throw;
    audit.choices.push_back({{},
                             "the edits that the source needs rename tensors that the map lists",
                             {{flags, "the map has the source's names after these edits"}}});
    return {};
  }
  const Decisions changed = changed_decisions(plan, *edited);
  if (std::optional<Choice> choice = choice_for_caveats(changed, inference, flags)) {
    audit.choices.push_back(std::move(*choice));
  } else {
    if (!changed.empty() || has_candidates) append(audit.suggestions, flags);
    advise_on_rest(*edited, inference, audit);
  }
  std::vector<std::string> rules;
  if (!changed.empty())
    std::ranges::transform(inference.edits(), std::back_inserter(rules), matching::line_of);
  return rules;
}

}  // namespace tensorgraft
