#pragma once

#include <vector>

#include "io/path.h"
#include "tensorgraft/edit.h"

namespace tensorgraft {

/// One edit for each line, `if` and `end` included, with paths as seen from the working directory.
/// Throws invalid_argument for a file without edits, unless `match` or `port` wrote it so.
std::vector<Edit> read_rules(const Path& path);

}  // namespace tensorgraft
