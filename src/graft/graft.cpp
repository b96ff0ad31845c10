#include "tensorgraft/graft.h"

#include <array>

#include "audit/rules.h"
#include "base/errors.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "graft/advice.h"
#include "graft/findings.h"
#include "graft/report.h"
#include "graft/result.h"
#include "graft/resume.h"
#include "graft/warnings.h"

namespace tensorgraft {
namespace {

std::optional<Inference> inference_for_auto(const Checkpoint& source, const Checkpoint& target,
                                            const GraftOptions& options) {
  if (!options.infer_edits) return std::nullopt;
  return Inference(Match(source, target, {options.edits, true, options.job}), options.edits.size());
}

Plan plan_of(const Checkpoint& source, const Checkpoint& target, GraftOptions options,
             const std::optional<Inference>& inference) {
  if (inference) options.edits = inference->match().edits();
  if (!options.resume) return {apply_edits(source, options.edits, Overflow::fail), target, options};
  const auto [linked_source, linked_target] = prepare_to_resume(source, target, options);
  return {linked_source, linked_target, options};
}

double coverage_of(const Plan& plan, const Checkpoint& result) {
  double all = 0;
  double covered = 0;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role != Role::weight || repeats_a_tie(plan.target, target)) continue;
    all += static_cast<double>(target.tensor.elements());
    if (decision->takes_source()) covered += static_cast<double>(target.tensor.elements());
    if (decision->status == GraftStatus::resized)
      covered -= static_cast<double>(padded_elements(*result.find(target.name)));
  }
  return all > 0 ? covered / all : 0;
}

Audit audit_of(const Plan& plan, const GraftOptions& options) {
  std::vector<const Entry*> used;
  std::vector<std::string> pieces;
  for (const Decision* decision : plan.listed) {
    if (!decision->takes_source()) continue;
    used.push_back(decision->source);
    if (facts_of(*decision->source).is_piece && !facts_of(*decision->target).is_piece)
      pieces.push_back(decision->target->name);
  }
  Auditor auditor(options.accept);
  check_pieces(std::move(pieces), auditor);
  check_companions(used, unplaced_sources(plan), auditor);
  return auditor.audit();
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

struct Graft::State {
  State(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options)
      : inference(inference_for_auto(source, target, options)),
        plan(plan_of(source, target, options, inference)),
        result(result_of(plan)),
        coverage(coverage_of(plan, result)),
        audit(audit_of(plan, options)),
        objection(objection_to(plan, options.partial)) {
    if (inference) warnings = inference->match().warnings();
    if (inference && inference->match().empty())
      warnings.emplace_back(
          "--auto is sure of no pair, so tensors are taken by name, as without it");
    for (const std::string& note : plan.source.traits().notes) warnings.push_back(note);
    for (const std::string& note : target.traits().notes) warnings.push_back("target: " + note);
    for (std::string& warning : warnings_about(plan)) warnings.push_back(std::move(warning));

    // Even with --partial, the report says which missing tensors the source has under other names.
    const bool may_be_renamed = plan.count(GraftStatus::missing) > 0 && !plan.unused.empty();
    if (!inference && (may_be_renamed || !objection.empty())) inference = infer_for(plan, options);
    if (inference && !objection.empty()) rules = add_advice(plan, options, *inference, audit);
    if (objection.empty() && !audit.checks.empty()) objection = "the graft has open checks";
    for (const Decision* decision : plan.listed) add_tensor(*decision);
    for (const Entry* entry : plan.unused) unused.push_back(entry->name);
  }

  void add_tensor(const Decision& decision) {
    const Entry& target = *decision.target;
    tensors.push_back(
        {target.name, decision.status, std::nullopt, detail_of(decision, inferred())});
    if (decision.source != nullptr) tensors.back().source = decision.source->name;
    const MatchedPair* pair = inference ? inference->pair_for(target) : nullptr;
    if (pair != nullptr) tensors.back().evidence = pair->evidence;
    if (is_left_out(decision)) left_out.push_back(target.name);
  }

  const Inference* inferred() const { return inference ? &*inference : nullptr; }

  std::optional<Inference> inference;
  Plan plan;
  Checkpoint result;
  double coverage;
  Audit audit;
  std::string objection;
  std::vector<GraftedTensor> tensors;
  std::vector<std::string> unused;
  std::vector<std::string> left_out;
  std::vector<std::string> warnings;
  /// The rules that --auto would add to an incomplete plan.
  std::vector<std::string> rules;
};

Graft::Graft(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options)
    : state_(std::make_shared<const State>(source, target, options)) {}

const std::vector<GraftedTensor>& Graft::tensors() const { return state_->tensors; }
const std::vector<std::string>& Graft::unused() const { return state_->unused; }
const std::vector<std::string>& Graft::left_out() const { return state_->left_out; }
const std::vector<std::string>& Graft::warnings() const { return state_->warnings; }
const Audit& Graft::audit() const { return state_->audit; }
double Graft::coverage() const { return state_->coverage; }
bool Graft::ok() const { return objection().empty(); }
const std::string& Graft::objection() const { return state_->objection; }

Checkpoint Graft::result() const {
  if (!checks().empty()) throw CheckError(audit());
  if (!ok()) throw invalid_argument("{}\n{}", objection(), render(Rendering::text));
  return state_->result;
}

std::string Graft::render(Rendering rendering) const {
  if (rendering == Rendering::json) return json_report(*this, state_->plan, state_->rules);
  return text_report(*this, state_->plan, state_->inferred(), state_->rules,
                     rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
