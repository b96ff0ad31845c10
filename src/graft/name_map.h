#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tensorgraft/graft.h"

namespace tensorgraft {

/// Cuts the output number that a graph adds to a variable's name: `:0`, `:10`.
std::string_view without_output_number(std::string_view name);
/// Cuts every whole segment `part_N`: `t/part_1/Adam` is `t/Adam`.
std::string without_part_segments(std::string_view name);

/// Target entry to source entry. The moving average of a mapped variable is mapped with it: to null
/// when its source has none.
using ResolvedMap = std::unordered_map<const Entry*, const Entry*>;

/// Throws not_found for a name that its side lacks, and invalid_argument for a target with two
/// sources.
ResolvedMap resolve_map(std::span<const NamePair> pairs, const Checkpoint& source,
                        const Checkpoint& target);

/// The variable of which `entry` is a moving average, or null.
const Entry* averaged_variable(const Checkpoint& checkpoint, const Entry& entry);

}  // namespace tensorgraft
