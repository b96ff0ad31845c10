#pragma once

#include <string>
#include <vector>

#include "match/layout/link.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// Whether the source is a whole model that stores weights in factors, as with an unmerged adapter,
/// and the target does not.
bool needs_fold(const Checkpoint& source, const Checkpoint& target);

/// The options' edits, and a fold where one is needed and can be made.
std::vector<Edit> preparation_of(const Checkpoint& source, const Checkpoint& target,
                                 const MatchOptions& options);

/// All links between two models, from their names, shapes, values and settings. Adds to `notes`
/// what it left aside, and why.
Links infer_links(const Model& source, const Model& target, const MatchOptions& options,
                  std::vector<std::string>& notes);

}  // namespace tensorgraft::matching
