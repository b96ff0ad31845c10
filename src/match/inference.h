#pragma once

#include <string>
#include <vector>

#include "match/link.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// All links between two models, from each kind of evidence in turn. Adds to `notes` what it left
/// aside, and why.
Links infer_links(Model& source, Model& target, const MatchOptions& options,
                  std::vector<std::string>& notes);

}  // namespace tensorgraft::matching
