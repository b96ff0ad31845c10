#pragma once

#include <string>

#include "base/columns.h"
#include "graft/advice/advice.h"
#include "graft/plan.h"

namespace tensorgraft {

Color color_of(GraftStatus status);

/// As a percentage, which is 0% or 100% only when that is exact.
std::string shown_coverage(const Graft& graft);
/// "20 of 27 tensors from the source: coverage 80.4% of the weights"
std::string graft_summary(const Graft& graft);

/// `inference` is null when the graft needed no match.
std::string text_report(const Graft& graft, const Plan& plan, const Inference* inference,
                        const Counsel& counsel, bool colored);
std::string json_report(const Graft& graft, const Plan& plan, const Counsel& counsel);

}  // namespace tensorgraft
