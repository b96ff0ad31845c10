#pragma once

#include "match/layout/link.h"
#include "tensorgraft/job.h"

namespace tensorgraft::matching {

/// Where the two sides hold the same values, lets those confirm, correct and complete the links.
/// Reads two values of each tensor, and samples of those in which both agree.
void link_by_content(const Model& source, const Model& target, Links& links, const JobOptions& job);

}  // namespace tensorgraft::matching
