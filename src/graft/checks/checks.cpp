#include "graft/checks/checks.h"

#include <algorithm>
#include <map>
#include <set>

#include "audit/rules.h"
#include "base/format.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/settings.h"
#include "edit/adapters/adapter.h"
#include "formats/rewriter.h"
#include "graft/globs.h"

namespace tensorgraft {
namespace {

/// A check lists names, so a glob that matches labels stands for their names too.
std::vector<std::string> with_labels_resolved(std::vector<std::string> accept,
                                              const Checkpoint& target) {
  for (const std::string& item : std::vector(accept)) {
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos) continue;
    for (const Entry& entry : target.entries()) {
      const std::string& label = facts_of(entry).label;
      if (!label.empty() && glob_matches(item.substr(equals + 1), label))
        accept.push_back(item.substr(0, equals + 1) + escape_glob(entry.name));
    }
  }
  return accept;
}

void check_doubt(const Plan& plan, const Doubt& doubt, Auditor& auditor) {
  Decisions open = doubt.decisions;
  std::erase_if(open, [&](const Decision* one) {
    return !one->takes_source() || (doubt.is_closed_by_resize && one->may_resize);
  });
  if (open.empty() && !doubt.decisions.empty()) return;
  std::vector<Choice::Option> options = doubt.options;
  if (!doubt.when_accepted.empty())
    options.push_back(
        {open.empty() ? Flags{accept_flag(doubt.kind)} : accept_flags_for(doubt.kind, open, plan),
         doubt.when_accepted});
  auditor.add({doubt.kind, target_names(open), doubt.message},
              {.question = "which of these holds?", .options = std::move(options)});
}

void check_facts(const Plan& plan, Auditor& auditor) {
  std::vector<const Entry*> used;
  std::vector<std::string> pieces;
  Decisions unscaled;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (decision->takes_source()) {
      used.push_back(decision->source);
      if (facts_of(*decision->source).is_piece && !facts_of(target).is_piece)
        pieces.push_back(target.name);
    } else if (relation_of(target) == Relation::scale && decision->is_unsettled()) {
      const Entry* weight = plan.target.find(target.variable);
      if (weight != nullptr && plan.decision_on(*weight).takes_source())
        unscaled.push_back(&plan.decision_on(*weight));
    }
  }
  check_pieces(std::move(pieces), auditor);
  check_companions(used, plan.unplaced, auditor);
  if (unscaled.empty()) return;
  check_doubt(plan,
              {"companion",
               unscaled,
               "the target stores these quantized, but their scales do not come with them. "
               "Quantize the source first",
               {},
               "the source's values are meant for the target's scales"},
              auditor);
}

/// The edits' concerns matter only for the tensors that the graft takes. The graft redoes an edit's
/// resize in its own way, and then asks about that table's partitions itself.
void check_edits(const Plan& plan, Auditor& auditor) {
  if (plan.source.traits().concerns.empty()) return;
  std::map<std::string_view, const Decision*> taken;
  for (const Decision& decision : plan.decisions) {
    if (decision.takes_source()) taken.emplace(decision.source->name, &decision);
  }
  const auto takes = [&](const Check& check, const std::string& name) {
    const auto found = taken.find(name);
    return found != taken.end() && (check.kind != "partitions" ||
                                    &found->second->unresized_source() == found->second->source);
  };
  check_concerns_of(plan.source, takes, auditor);
}

void check_adapter_as_source(const Plan& plan, Auditor& auditor) {
  const auto is_of_adapter = [](const Entry& entry) {
    return AdapterKey::parse(entry.name).has_value();
  };
  if (!is_adapter_alone(plan.source) || is_adapter_alone(plan.target) ||
      std::ranges::any_of(plan.target.entries(), is_of_adapter))
    return;
  const std::string& path = plan.source.traits().path;
  auditor.add({"adapter",
               {},
               formatted("the source is an adapter, which only adds to the weights of another "
                         "model. Give that base model as the source, and add --lora {}",
                         path.empty() ? "ADAPTER" : shell_word(path))},
              {.question = "is its update meant to be left out?",
               .options = {{{accept_flag("adapter")},
                            "you want only the weights that it has saved whole, such as a head"}}});
}

void check_settings(const Plan& plan, Auditor& auditor) {
  const SettingsPtr& from = plan.source.traits().settings;
  const SettingsPtr& to = plan.target.traits().settings;
  std::vector<std::string> differences =
      from && to ? differences_in_function(*from, *to) : std::vector<std::string>();
  const auto is_offset_norm = [&](const Decision* weight) {
    return plan.target_layers().is(*weight->target, matching::is::norm) &&
           is_computed(*weight->source);
  };
  std::erase_if(differences, [&](const std::string& one) {
    return one.starts_with(norms_less_one) && std::ranges::any_of(plan.weights, is_offset_norm);
  });
  const auto is_restored_layer = [&](const Decision* weight) {
    return weight->takes_source() && plan.target_layers().is_matrix(*weight->target);
  };
  if (differences.empty() || std::ranges::none_of(plan.weights, is_restored_layer)) return;
  auditor.add(
      {"setting", {}, "the same weights will compute something else: " + joined(differences, "; ")},
      {.question = "is that meant? If not, give the target the source's settings",
       .options = {{{accept_flag("setting")},
                    "the change is deliberate, and training will make up for it"}}});
}

void check_layer_settings(const Plan& plan, Auditor& auditor) {
  std::map<std::string, Decisions> changes;
  for (const Decision* weight : plan.weights) {
    const std::string& from = facts_of(*weight->source).layer_settings;
    const std::string& to = facts_of(*weight->target).layer_settings;
    if (!from.empty() && !to.empty() && from != to)
      changes
          [formatted(
               "the same weights will compute something else: the source has {}, and the target {}",
               printable(from), printable(to))]
              .push_back(weight);
  }
  for (const auto& [message, weights] : changes) {
    check_doubt(plan,
                {"setting",
                 weights,
                 message,
                 {exclusion(plan, weights, "they may start afresh")},
                 "the change is deliberate, and training will make up for it"},
                auditor);
  }
}

/// A copy of the target cannot gain the slots that its optimizer has not made yet.
void check_room_for_slots(const Plan& plan, Auditor& auditor) {
  const auto has_slots = [](const Checkpoint& side) {
    return std::ranges::count(side.entries(), Role::slot, &Entry::role) > 0;
  };
  if (extras_of<Original>(plan.target) == nullptr || has_slots(plan.target) ||
      !has_slots(plan.source))
    return;
  auditor.add(
      {"optimizer",
       {},
       "the target has no slots, so the source's optimizer cannot be resumed. Save it with an "
       "optimizer that is built; in Keras, call optimizer.build(model.trainable_variables) first"},
      {.question = "should the optimizer start afresh?",
       .options = {{{accept_flag("optimizer")}, "only the weights need to come over"}}});
}

/// The caveats of the pairs that --auto has made. It applies no resize, so those have none here.
void check_caveats(const Plan& plan, const Inference& applied, Auditor& auditor) {
  // An option spells out all edits, and so has to answer all questions at once.
  const std::vector<Choice::Option> layouts = applied.other_layouts();
  std::map<std::string, std::pair<std::set<std::string>, Decisions>> questions;
  for (const Decision* weight : plan.weights) {
    const MatchedPair* pair = applied.pair_for(*weight->target);
    if (pair == nullptr || pair->op == MatchOp::resize || weight->is_mapped) continue;
    for (const std::string& caveat : pair->caveats) {
      auto& [caveats, decisions] = questions[layouts.empty() ? caveat : ""];
      caveats.insert(caveat);
      if (decisions.empty() || decisions.back() != weight) decisions.push_back(weight);
    }
  }
  for (const auto& [key, question] : questions) {
    const std::vector<std::string> caveats(question.first.begin(), question.first.end());
    check_doubt(plan,
                {"match", question.second,
                 "--auto found sources for these, but their values may need more: " +
                     joined(caveats, ". Also, "),
                 layouts,
                 "they need nothing more; otherwise amend the rules of `tensorgraft match`, and "
                 "give them with --rules"},
                auditor);
  }
}

}  // namespace

void check_optimizer_order(std::vector<std::string> weights, Auditor& auditor) {
  auditor.add({"optimizer", std::move(weights),
               "the graft treats these weights of one shape differently, and only their order says "
               "which optimizer state is whose"},
              {.question = "was the optimizer given its parameters in the model's order?",
               .options = {{{accept_flag("optimizer")},
                            "each of its groups is in the order of model.parameters()"}}});
}

Auditor audit_of(const Plan& plan, const GraftOptions& options, const Inference* applied) {
  Auditor auditor(with_labels_resolved(options.accept, plan.target));
  check_edits(plan, auditor);
  check_adapter_as_source(plan, auditor);
  check_facts(plan, auditor);
  check_settings(plan, auditor);
  check_layer_settings(plan, auditor);
  if (options.resume) check_room_for_slots(plan, auditor);
  // The edits that complete a plan may reorder rows too.
  if (options.partial || std::ranges::none_of(plan.listed, &Decision::is_unsettled))
    check_attention(plan, !options.infer_edits, auditor);
  for (const Doubt& doubt : plan.doubts) check_doubt(plan, doubt, auditor);
  check_numbering(plan, auditor);
  // While tensors are missing, the unused ones may yet turn out to be their sources.
  if (options.partial || plan.count(GraftStatus::missing) == 0)
    check_unused(plan, options.job, auditor);
  if (applied != nullptr) check_caveats(plan, *applied, auditor);
  return auditor;
}

}  // namespace tensorgraft
