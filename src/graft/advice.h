#pragma once

#include "graft/inference.h"
#include "graft/plan.h"
#include "tensorgraft/audit.h"

namespace tensorgraft {

/// Adds to `audit` what would complete an incomplete plan. What the match is sure of becomes a
/// suggestion. All else becomes a choice, whose flags go after the suggestions.
/// Returns the rules that --auto would add, if they change the plan.
std::vector<std::string> add_advice(const Plan& plan, const GraftOptions& options,
                                    const Inference& inference, Audit& audit);

}  // namespace tensorgraft
