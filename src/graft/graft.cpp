#include "tensorgraft/graft.h"

#include <array>

#include "base/box.h"
#include "base/errors.h"
#include "checkpoint/lookup.h"
#include "graft/findings.h"
#include "graft/report.h"
#include "graft/result.h"
#include "graft/resume.h"
#include "graft/warnings.h"
#include "tensorgraft/match.h"

namespace tensorgraft {
namespace {

Plan plan_of(const Checkpoint& source, const Checkpoint& target, GraftOptions options,
             std::vector<std::string>& warnings, Inference& inference) {
  if (options.infer_edits) {
    const Match match(source, target, {options.edits, true, options.job});
    inference = match.edits().size() > options.edits.size() ? Inference::applied_rules
                                                            : Inference::found_no_rules;
    options.edits = match.edits();
    warnings = match.warnings();
    if (match.empty())
      warnings.emplace_back(
          "--auto is sure of no pair, so tensors are taken by name, as without it");
  }
  if (!options.resume) return {apply_edits(source, options.edits, Overflow::fail), target, options};
  const auto [linked_source, linked_target] = prepare_to_resume(source, target, options);
  return {linked_source, linked_target, options};
}

double coverage_of(const Plan& plan) {
  double all = 0;
  double covered = 0;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    if (target.role != Role::weight || repeats_a_tie(plan.target, target)) continue;
    all += static_cast<double>(target.tensor.elements());
    if (decision->takes_source())
      covered += static_cast<double>(element_count(kept_shape(*decision)));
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

struct Graft::State {
  State(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options)
      : plan(plan_of(source, target, options, warnings, inference)),
        result(result_of(plan)),
        coverage(coverage_of(plan)),
        objection(objection_to(plan, options.partial)) {
    for (const Decision* decision : plan.listed) {
      tensors.push_back(
          {decision->target->name, decision->status, std::nullopt, detail_of(*decision)});
      if (decision->source != nullptr) tensors.back().source = decision->source->name;
      if (is_left_out(*decision)) left_out.push_back(decision->target->name);
    }
    for (const Entry* entry : plan.unused) unused.push_back(entry->name);
    for (const std::string& note : plan.source.traits().notes) warnings.push_back(note);
    for (const std::string& note : target.traits().notes) warnings.push_back("target: " + note);
    for (std::string& warning : warnings_about(plan)) warnings.push_back(std::move(warning));
  }

  std::vector<std::string> warnings;
  Inference inference = Inference::not_asked;
  Plan plan;
  Checkpoint result;
  std::vector<GraftedTensor> tensors;
  std::vector<std::string> unused;
  std::vector<std::string> left_out;
  double coverage;
  std::string objection;
};

Graft::Graft(const Checkpoint& source, const Checkpoint& target, const GraftOptions& options)
    : state_(std::make_shared<const State>(source, target, options)) {}

const std::vector<GraftedTensor>& Graft::tensors() const { return state_->tensors; }
const std::vector<std::string>& Graft::unused() const { return state_->unused; }
const std::vector<std::string>& Graft::left_out() const { return state_->left_out; }
const std::vector<std::string>& Graft::warnings() const { return state_->warnings; }
double Graft::coverage() const { return state_->coverage; }
bool Graft::ok() const { return objection().empty(); }
const std::string& Graft::objection() const { return state_->objection; }

Checkpoint Graft::result() const {
  if (!ok()) throw invalid_argument("{}\n{}", objection(), render(Rendering::text));
  return state_->result;
}

std::string Graft::render(Rendering rendering) const {
  if (rendering == Rendering::json) return json_report(*this, state_->plan, state_->inference);
  return text_report(*this, state_->plan, state_->inference, rendering == Rendering::colored_text);
}

}  // namespace tensorgraft
