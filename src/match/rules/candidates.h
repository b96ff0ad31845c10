#pragma once

#include <span>
#include <vector>

#include "match/layout/link.h"
#include "match/rules/rewriter.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// The candidates for links that have a doubt. Links whose names differ only in their numbers share
/// one. Their edits follow the sure rules, after which the source has `names`.
std::vector<MatchCandidate> candidates_for(std::span<const Link* const> links,
                                           const Rewriter& names, const Checkpoint& source,
                                           const Checkpoint& target);

}  // namespace tensorgraft::matching
