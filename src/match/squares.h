#pragma once

#include "match/link.h"

namespace tensorgraft::matching {

/// Where one side's own shapes do not show which way round a square matrix is, transposes it if
/// the oblong ones of its stack were transposed on their way, and not if they were not.
void orient_square_matrices(Links& links);

}  // namespace tensorgraft::matching
