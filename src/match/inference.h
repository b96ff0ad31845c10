#pragma once

#include <string>
#include <vector>

#include "match/layout/link.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// The options' edits, and a fold where the target has plain weights for the source's factors.
std::vector<Edit> preparation_of(const Checkpoint& source, const Checkpoint& target,
                                 const MatchOptions& options);

/// All links between two models, from their names, shapes, values and settings. Adds to `notes`
/// what it left aside, and why.
Links infer_links(const Model& source, const Model& target, const MatchOptions& options,
                  std::vector<std::string>& notes);

}  // namespace tensorgraft::matching
