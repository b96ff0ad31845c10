#pragma once

#include <span>
#include <vector>

#include "io/path.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::tensorflow {

/// The V1 format: tables with the values inside, each listing its own slices.
/// Gives the entries in the order of their names, without roles.
std::vector<Entry> read_v1(std::span<const Path> files);

}  // namespace tensorgraft::tensorflow
