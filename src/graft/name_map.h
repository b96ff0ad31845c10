#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/labels.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {

/// Cuts the output number that a graph adds to a variable's name: `:0`, `:10`.
std::string_view without_output_number(std::string_view name);
/// Cuts every whole segment `part_N`: `t/part_1/Adam` is `t/Adam`.
std::string without_part_segments(std::string_view name);

/// Throws not_found for a name that its side lacks, and invalid_argument for a target with two
/// sources.
Counterparts resolve_map(std::span<const NamePair> pairs, const Checkpoint& source,
                         const Checkpoint& target);

}  // namespace tensorgraft
