#include "graft/advice/advice.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>

#include "base/format.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "edit/verbs.h"
#include "graft/checks/checks.h"
#include "graft/globs.h"
#include "graft/report/findings.h"
#include "match/rules/rules.h"

namespace tensorgraft {
namespace {

/// Each choice costs a few passes over the target. Later ones appear once these are settled.
constexpr std::size_t most_choices = 16;
constexpr std::size_t most_caveats = 3;

bool is_edit_flag(const std::string& flag) {
  const auto starts_it = [&](const Verb& verb) {
    return flag.starts_with(formatted("--{} ", verb.syntax.verb));
  };
  return !flag.starts_with("--resize ") && std::ranges::any_of(verbs(), starts_it);
}

bool has_edits(const Choice& choice) {
  return std::ranges::any_of(choice.options, [](const Choice::Option& option) {
    return std::ranges::any_of(option.flags, is_edit_flag);
  });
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

/// Features often have as many ids as each other, which is no sign that they share a table.
bool is_own_feature(const Plan& plan, const Inference& inference, const Decision& decision,
                    const MatchCandidate& candidate) {
  const Layers& layers = plan.target_layers();
  const auto is_other_feature = [&](const Entry* spare) {
    return shown_name(*spare) == inference.shown(candidate.sources)[0] &&
           are_other_features(plan, *spare, *decision.target);
  };
  return decision.source == nullptr && layers.is_table(*decision.target) &&
         !layers.has_attention() && !layers.is(*decision.target, matching::is::output) &&
         (std::ranges::count(candidate.edits, "copy", &Edit::verb) > 0 ||
          std::ranges::any_of(plan.unplaced, is_other_feature));
}

/// Makes one choice of the candidates that share a target. Returns the tensors that it asks about.
std::set<const Decision*> offer_candidates(const Plan& plan, const Inference& inference,
                                           const std::set<const Decision*>& unsettled,
                                           Audit& audit) {
  std::vector<std::pair<std::set<const Decision*>, Choice>> choices;
  std::set<const Decision*> undecided;
  for (const MatchCandidate& candidate : inference.match().candidates()) {
    Decisions open;
    for (const std::string& name : candidate.targets) {
      const Decision& decision = plan.decision_on(plan.target.at(name));
      // Whether its own source may be resized is a question of sizes.
      const bool is_own = decision.source != nullptr &&
                          std::ranges::any_of(candidate.edits, is_resize) &&
                          flags_of(candidate.edits).empty();
      const bool is_new = decision.source == nullptr && is_in_a_new_head(plan, *decision.target);
      if (unsettled.contains(&decision) && !is_own && !is_new &&
          !is_own_feature(plan, inference, decision, candidate))
        open.push_back(&decision);
    }
    if (open.empty()) continue;
    undecided.insert(open.begin(), open.end());
    auto found = std::ranges::find_if(choices, [&](const auto& known) {
      return std::ranges::any_of(open, [&](auto* one) { return known.first.contains(one); });
    });
    if (found == choices.end() && choices.size() == most_choices) continue;
    if (found == choices.end()) found = choices.insert(found, {{}, {{}, candidate.doubt, {}}});
    found->first.insert(open.begin(), open.end());
    const Flags flags = flags_of(candidate.edits);
    if (flags.empty()) continue;
    const std::string when =
        "they should start from the source's " +
        summary_of(inference.shown(candidate.sources), plan.source.traits().separator);
    found->second.options.push_back(
        {flags, candidate.when.empty() ? when : when + ", and " + candidate.when});
  }
  for (auto& [members, choice] : choices) {
    const Decisions group(members.begin(), members.end());
    choice.tensors = target_names(group);
    choice.options.push_back(as_new(plan, group));
    audit.choices.push_back(std::move(choice));
  }
  return undecided;
}

/// The target has one tensor for several of the source, so one of those must go.
Choice choice_of_tied_source(const Plan& plan, const Decision& decision) {
  Choice choice{{decision.target->name},
                "the target ties tensors that the source trained apart, so the model will compute "
                "something else",
                {}};
  std::vector<std::string> sources;
  for (const Entry* tied : plan.target.tied_to(*decision.target)) {
    if (const Entry* source = plan.decision_on(*tied).counterpart) sources.push_back(source->name);
  }
  for (const std::string& kept : sources) {
    Choice::Option& option = choice.options.emplace_back(
        Choice::Option{{}, formatted("{} should serve for all", in_quotes(kept))});
    for (const std::string& other : sources) {
      if (other != kept) option.flags.push_back("--drop " + shell_word(escape_glob(other)));
    }
  }
  return choice;
}

/// Takes out of `unsettled` the tensors that lack a source and that a doubt is about. The doubt
/// becomes a choice, unless a check has already `asked` about any of its tensors.
void offer_doubts(const Plan& plan, const std::set<std::string>& asked,
                  std::set<const Decision*>& unsettled, Audit& audit) {
  for (const Doubt& doubt : plan.doubts) {
    const auto is_asked = [&](const Decision* one) { return asked.contains(one->target->name); };
    Decisions absent;
    std::ranges::copy_if(doubt.decisions, std::back_inserter(absent), [&](const Decision* one) {
      return one->source == nullptr && unsettled.erase(one) > 0;
    });
    if (absent.empty() || std::ranges::any_of(doubt.decisions, is_asked)) continue;
    audit.choices.push_back({target_names(absent), doubt.message, doubt.options});
    audit.choices.back().options.push_back(
        exclusion(plan, doubt.decisions, "they may start afresh"));
  }
}

/// Whether `--resize` could settle a mismatch. A shape that looks transposed is no change of size.
bool differs_in_size_alone(const Decision& decision) {
  const Entry& target = *decision.target;
  const Shape& from = decision.from().shape();
  const Shape& to = target.tensor.shape();
  return decision.cause == Cause::shape && can_resize(decision.from(), target.tensor) &&
         target.role == Role::weight &&
         (!facts_of(target).length_is_data || decision.takes_length) &&
         (from == to || !std::ranges::is_permutation(from, to));
}

/// Advises on the tensors that are still unsettled in a plan that has had the match's edits.
void advise_on_rest(const Plan& plan, const Inference& inference, Counsel& counsel) {
  // The other questions depend on the answer to this one.
  if (std::optional<Choice> choice = choice_for_shifted_tables(plan))
    return counsel.audit.choices.push_back(std::move(*choice));
  std::set<std::string> asked;
  for (const Choice& choice : counsel.audit.choices)
    asked.insert(choice.tensors.begin(), choice.tensors.end());
  std::set<const Decision*> unsettled;
  for (const Decision* decision : plan.listed) {
    if (decision->is_unsettled() && !follows_its_variable(*decision)) unsettled.insert(decision);
  }
  offer_doubts(plan, asked, unsettled, counsel.audit);
  const std::set<const Decision*> undecided =
      offer_candidates(plan, inference, unsettled, counsel.audit);
  Decisions missing;
  Decisions misfits;
  Decisions unusable;
  for (const Decision* decision : unsettled) {
    if (undecided.contains(decision) ||
        (decision->source == nullptr && asked.contains(decision->target->name)))
      continue;
    if (decision->source == nullptr) {
      missing.push_back(decision);
    } else if (decision->cause == Cause::tied_sources_differ) {
      if (!repeats_a_tie(plan.target, *decision->target))
        counsel.audit.choices.push_back(choice_of_tied_source(plan, *decision));
    } else if (decision->cause == Cause::vocabulary) {
      counsel.audit.choices.push_back(
          {{decision->target->name},
           "the vocabularies do not fit this. They should list each row's token once, with a "
           "header only above two or more columns",
           {exclusion(plan, {decision}, "it is by other tokens")}});
    } else if (!differs_in_size_alone(*decision)) {
      unusable.push_back(decision);
    } else {
      misfits.push_back(decision);
    }
  }
  // Excluding all that is missing would leave a graft that restores nothing.
  if (plan.taken() + misfits.size() > 0) advise_on_missing(plan, missing, counsel);
  advise_on_sizes(plan, inference, std::move(misfits), counsel);
  if (!unusable.empty()) {
    counsel.audit.choices.push_back({target_names(unusable),
                                     "the sources of these do not fit",
                                     {exclusion(plan, unusable, "no edit can make them fit")}});
  }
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
  std::ranges::move(inference.other_layouts(), std::back_inserter(choice.options));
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

void add_advice(const Plan& plan, const GraftOptions& options, const Inference& inference,
                Counsel& counsel) {
  Audit& audit = counsel.audit;
  const Flags flags = edit_flags_for(plan, options, inference.edits());
  if (options.infer_edits || flags.empty()) return advise_on_rest(plan, inference, counsel);
  std::optional<Plan> edited;
  try {
    edited.emplace(plan.unedited, apply_edits(plan.unoriented, without_resizes(inference.edits())),
                   plan.target, options);
  } catch (const Error&) {
    if (options.map.empty()) throw;
    audit.choices.push_back({{},
                             "the edits that the source needs rename tensors that the map lists",
                             {{flags, "the map has the source's names after these edits"}}});
    return;
  }
  const Decisions changed = changed_decisions(plan, *edited);
  if (std::optional<Choice> choice = choice_for_caveats(changed, inference, flags)) {
    audit.choices.push_back(std::move(*choice));
    return;
  }
  if (!changed.empty())
    std::ranges::transform(without_resizes(inference.edits()), std::back_inserter(counsel.rules),
                           matching::line_of);
  const auto has_candidates = [&](const Decision* decision) {
    return decision->is_unsettled() && !inference.candidates_for(*decision->target).empty();
  };
  if (changed.empty() && std::ranges::none_of(plan.listed, has_candidates))
    return advise_on_rest(plan, inference, counsel);
  // The questions are those that will be open once the edits are made.
  Counsel later{{.choices = audit_of(*edited, options, nullptr).audit().choices}};
  advise_on_rest(*edited, inference, later);
  std::vector<Choice>& choices = later.audit.choices;
  if (changed.empty() && std::ranges::count_if(choices, has_edits) == 1) {
    // Only the edits of that one choice need them.
    for (Choice::Option& option : std::ranges::find_if(choices, has_edits)->options) {
      if (std::ranges::any_of(option.flags, is_edit_flag)) option.flags = flags + option.flags;
    }
  } else {
    counsel.suggest(flags);
  }
  counsel.suggest(later.audit.suggestions);
  counsel.conditions = std::move(later.conditions);
  audit.choices = std::move(choices);
}

void spell_out_inferred_edits(const Plan& plan, const GraftOptions& options,
                              const Inference& inference, Audit& audit) {
  const Flags flags = edit_flags_for(plan, options, inference.edits());
  const std::vector<Choice::Option> spelled_out = inference.other_layouts();
  const auto follows = [&](const Choice& choice) {
    return has_edits(choice) &&
           (spelled_out.empty() || choice.options[0].flags != spelled_out[0].flags);
  };
  if (flags.empty() || std::ranges::none_of(audit.choices, follows)) return;
  audit.choices.insert(audit.choices.begin(),
                       {{},
                        "the edits in the next choices follow those of --auto, which come last "
                        "unless they are spelled out",
                        {{flags, "you take one of those edits"}}});
}

}  // namespace tensorgraft
