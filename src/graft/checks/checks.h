#pragma once

#include <string>
#include <vector>

#include "audit/auditor.h"
#include "graft/advice/inference.h"
#include "graft/plan.h"

// The rules of the audit that only a graft has.

namespace tensorgraft {

/// The checks of a plan, less those that the options accept. `applied` is the match whose edits
/// --auto has applied, or null.
Auditor audit_of(const Plan& plan, const GraftOptions& options, const Inference* applied);

/// Trained tensors that a restored layer or block had, and for which the target has no place.
void check_unused(const Plan& plan, const JobOptions& job, Auditor& auditor);

/// `weights` have one shape and are treated differently, and their states have no names.
void check_optimizer_order(std::vector<std::string> weights, Auditor& auditor);

/// Queries and keys that the two types of model order differently. `may_suggest` is false under
/// --auto, where a suggested edit would come before the inferred ones.
void check_attention(const Plan& plan, bool may_suggest, Auditor& auditor);

/// Layers that are paired by a number or a position which may have shifted.
void check_numbering(const Plan& plan, Auditor& auditor);

}  // namespace tensorgraft
