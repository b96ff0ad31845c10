#pragma once

#include <optional>

#include "match/model/step.h"

// Tables of positions for images of another size.

namespace tensorgraft::matching {

/// The interpolation between two tables of positions, if the grids of patches in the settings of
/// their models explain both shapes.
std::optional<Step> stated_interpolation(const Checkpoint& source, const Entry& from,
                                         const Checkpoint& target, const Entry& to);

/// The interpolation that the shapes allow if both grids are square. It is only a guess.
std::optional<Step> likely_interpolation(const Entry& from, const Entry& to);

}  // namespace tensorgraft::matching
