#include "tensorgraft/graft.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/errors.h"
#include "base/names.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/settings.h"
#include "checkpoint/spelling.h"
#include "codec/json.h"
#include "edit/adapters/adapter.h"
#include "formats/folder_weights.h"
#include "formats/neighbours.h"
#include "formats/rewriter.h"
#include "graft/advice/advice.h"
#include "graft/advice/preparation.h"
#include "graft/checks/checks.h"
#include "graft/defaults.h"
#include "graft/report/findings.h"
#include "graft/report/report.h"
#include "graft/result.h"
#include "graft/resume/live.h"
#include "graft/resume/resume.h"
#include "graft/resume/trainer_folder.h"
#include "match/rules/rules.h"

namespace tensorgraft {
namespace {

/// A model folder's weights may be named by their file, and its config still holds for them.
Checkpoint with_config_beside(const Checkpoint& checkpoint) {
  Traits traits = checkpoint.traits();
  const bool is_adapter = is_adapter_alone(checkpoint);
  const std::optional<Path> folder =
      traits.settings || (traits.folder && !is_adapter) ? std::nullopt : folder_of(traits);
  if (!folder || (!is_adapter && !model_folder::WeightNames::of(last_segment(traits.path, '/'))))
    return checkpoint;
  const std::string_view name =
      is_adapter ? model_folder::adapter_config_name : model_folder::config_name;
  try {
    const Path config = folder->child(name);
    if (config.is_file())
      traits.settings = settings_in(Json::read_file(*config.open()), config.name());
  } catch (const Error& error) {
    traits.notes.push_back(formatted("{} is not read: {}", name, error.cause()));
  }
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  if (traits.settings) describe_axes(entries, *traits.settings);
  return Checkpoint(std::move(entries), std::move(traits));
}

GraftOptions followed_by(GraftOptions options, std::span<const Edit> edits) {
  options.edits.insert(options.edits.end(), edits.begin(), edits.end());
  return options;
}

GraftOptions prepared_for_auto(const Checkpoint& source, const Checkpoint& target,
                               const GraftOptions& options) {
  if (!options.infer_edits) return options;
  return followed_by(options,
                     Preparation(apply_edits(source, options.edits), target, options).edits);
}

std::optional<Inference> inference_for_auto(const Checkpoint& source, const Checkpoint& target,
                                            const GraftOptions& options) {
  if (!options.infer_edits) return std::nullopt;
  return Inference(apply_edits(source, options.edits), target, {.job = options.job, .fold = false});
}

ResumedRun sides_of(const Checkpoint& source, const Checkpoint& target,
                    const GraftOptions& options) {
  if (has_live_optimizers(target) && is_trainer_folder(source)) {
    throw unimplemented(
        "a Trainer's folder does not say which weight each state is for, so it cannot fill a live "
        "optimizer. Graft it into a new folder with resume=True, and give that to the Trainer")
        .in_file(source.traits().path);
  }
  if (options.resume && !is_trainer_folder(source))
    return prepare_to_resume(source, target, options);
  return {apply_edits(source, options.edits, Overflow::fail), target};
}

double coverage_of(const Plan& plan, const Checkpoint& result) {
  double all = 0;
  double covered = 0;
  const auto elements = [](const Entry& entry) {
    return static_cast<double>(entry.tensor.elements());
  };
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role != Role::weight || repeats_a_tie(plan.target, target) ||
        decision->cause == Cause::random_state_absent || facts_of(target).is_literal)
      continue;
    if (!decision->takes_source()) {
      // The rows that a key-value table loses count, though it is empty in the target.
      const bool loses_rows = facts_of(target).length_is_data && decision->counterpart != nullptr;
      all += std::max(elements(target), loses_rows ? elements(*decision->counterpart) : 0);
      continue;
    }
    const bool is_plain = decision->status == GraftStatus::restored && !decision->takes_length;
    const Entry& entry = is_plain ? target : *result.find(target.name);
    all += elements(entry);
    covered += elements(entry) - (is_plain ? 0 : static_cast<double>(padded_elements(entry)));
  }
  for (const Entry* entry : plan.unplaced) {
    if (facts_of(*entry).length_is_data) all += elements(*entry);
  }
  return all > 0 ? covered / all : 0;
}

std::string objection_to(const Plan& plan, bool partial) {
  if (plan.taken() == 0) return "the graft restores no tensor at all";
  const std::size_t missing = plan.count(GraftStatus::missing);
  const std::size_t mismatched = plan.count(GraftStatus::mismatch);
  if (partial || missing + mismatched == 0) return "";
  return formatted("the graft is incomplete without --partial: {} missing, {} mismatched", missing,
                   mismatched);
}

}  // namespace

std::string_view name_of(GraftStatus status) {
  constexpr std::array names{"restored", "resized", "kept", "missing", "mismatch"};
  return names.at(static_cast<std::size_t>(status));
}

/// A plan, with the options and the two sides that it was made from.
struct Planning {
  Planning(const Checkpoint& source, const Checkpoint& target, GraftOptions given)
      : options(std::move(given)),
        sides(sides_of(source, target, options)),
        plan(source, sides.source, sides.target, options) {}

  GraftOptions options;
  ResumedRun sides;
  Plan plan;
};

struct Graft::State {
  /// `applied` is the match whose edits --auto has added to the options of `planned`.
  State(const Checkpoint& source, const Checkpoint& target, std::unique_ptr<Planning> planned,
        std::optional<Inference> applied = {})
      : inference(std::move(applied)),
        planning(std::move(planned)),
        objection(objection_to(plan, options.partial)) {
    const ResumedRun& sides = planning->sides;
    Auditor auditor = audit_of(plan, options, inferred());
    if (!sides.unsure.empty()) check_optimizer_order(sides.unsure, auditor);
    counsel.audit = auditor.audit();
    std::ranges::copy(sides.notes, std::back_inserter(plan.notes));
    if (options.resume && is_trainer_folder(source) && objection.empty() &&
        counsel.audit.checks.empty())
      attach_training_state(plan);
    result = result_of(plan);
    coverage = coverage_of(plan, result);
    warnings = plan.source.traits().notes;
    for (const std::string& note : target.traits().notes) warnings.push_back("target: " + note);

    if (!advise_on_storage(source, target)) advise_on_names();
    if (objection.empty() && !counsel.audit.checks.empty()) objection = "the graft has open checks";
    for (const Decision* decision : plan.listed) add_tensor(*decision);
    for (const Entry* entry : plan.unused) unused.push_back(entry->name);
  }

  /// Advises on a source that stores its weights quantized or in factors. Returns true if no other
  /// advice is needed.
  bool advise_on_storage(const Checkpoint& source, const Checkpoint& target) {
    Audit& audit = counsel.audit;
    if (objection.empty() && audit.checks.empty()) return false;
    if (std::ranges::count(audit.checks, "adapter", &Check::kind) > 0) return true;
    const Preparation preparation(plan.source, plan.target, options);
    std::ranges::copy(preparation.obstacles, std::back_inserter(plan.notes));
    if (preparation.choice) {
      audit.suggestions = flags_of(preparation.edits);
      audit.choices = {*preparation.choice};
      return true;
    }
    if (preparation.edits.empty() || options.infer_edits) return false;
    // The questions are those that will be open once the edits are made.
    auto prepared =
        std::make_unique<Planning>(source, target, followed_by(options, preparation.edits));
    Counsel later = State(source, target, std::move(prepared)).counsel;
    later.audit.checks = std::move(audit.checks);
    later.audit.suggestions = flags_of(preparation.edits) + later.audit.suggestions;
    std::vector<std::string> rules;
    std::ranges::transform(preparation.edits, std::back_inserter(rules), matching::line_of);
    later.rules = std::move(rules) + later.rules;
    counsel = std::move(later);
    return true;
  }

  void advise_on_names() {
    // Even with --partial, the report says which missing tensors the source has under other names.
    const bool may_be_renamed = plan.count(GraftStatus::missing) > 0 && !plan.unused.empty();
    if (!inference && (may_be_renamed || !objection.empty())) inference = infer_for(plan, options);
    if (inference && !objection.empty()) add_advice(plan, options, *inference, counsel);
    if (inference && options.infer_edits)
      spell_out_inferred_edits(plan, options, *inference, counsel.audit);
  }

  void add_tensor(const Decision& decision) {
    const Entry& target = *decision.target;
    tensors.push_back(
        {target.name, decision.status, std::nullopt, detail_of(decision, inferred())});
    if (decision.source != nullptr) tensors.back().source = decision.source->name;
    const MatchedPair* pair = inference ? inference->pair_for(target) : nullptr;
    if (pair != nullptr) tensors.back().evidence = pair->evidence;
    tensors.back().is_changed = decision.takes_source() || decision.derivation != Derivation::none;
    if (is_left_out(decision)) left_out.push_back(target.name);
  }

  const Inference* inferred() const { return inference ? &*inference : nullptr; }

  std::optional<Inference> inference;
  std::unique_ptr<Planning> planning;
  const GraftOptions& options = planning->options;
  Plan& plan = planning->plan;
  std::string objection;
  Counsel counsel;
  Checkpoint result{std::vector<Entry>()};
  double coverage = 0;
  std::vector<GraftedTensor> tensors;
  std::vector<std::string> unused;
  std::vector<std::string> left_out;
  std::vector<std::string> warnings;
};

Graft::Graft(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options) {
  const Checkpoint from = with_config_beside(with_float4_spelling(fully_described(source), target));
  const Checkpoint to = with_config_beside(with_merged_weights_apart(fully_described(target)));
  GraftOptions own = for_saved_adapter(from, to, rooted_for_live_target(from, to, options));
  own.infer_edits |= is_renamed_in_memory(from, to, own);
  own = prepared_for_auto(from, to, own);
  std::optional<Inference> inference = inference_for_auto(from, to, own);
  if (inference) own = followed_by(std::move(own), without_resizes(inference->edits()));
  auto planning = std::make_unique<Planning>(from, to, own);
  if (options.infer_edits && planning->plan.count(GraftStatus::missing) > 0) {
    if (const std::optional<GraftOptions> complete = with_new_features_kept(planning->plan, own))
      planning = std::make_unique<Planning>(from, to, *complete);
  }
  state_ = std::make_shared<const State>(from, to, std::move(planning), std::move(inference));
}

const std::vector<GraftedTensor>& Graft::tensors() const { return state_->tensors; }
const std::vector<std::string>& Graft::unused() const { return state_->unused; }
const std::vector<std::string>& Graft::left_out() const { return state_->left_out; }
const std::vector<std::string>& Graft::warnings() const { return state_->warnings; }
const Audit& Graft::audit() const { return state_->counsel.audit; }
double Graft::coverage() const { return state_->coverage; }
bool Graft::ok() const { return objection().empty(); }
const std::string& Graft::objection() const { return state_->objection; }

Checkpoint Graft::result() const {
  if (!checks().empty()) throw CheckError(audit());
  if (!ok()) throw invalid_argument("{}\n{}", objection(), render(Rendering::text));
  return state_->result;
}

std::string Graft::render(Rendering rendering) const {
  if (rendering == Rendering::json) return json_report(*this, state_->plan, state_->counsel);
  return text_report(*this, state_->plan, state_->inferred(), state_->counsel,
                     rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
