#pragma once

#include "match/layout/link.h"

namespace tensorgraft::matching {

/// Training gives queries, keys and values rows of different lengths. So the lengths of a fused
/// layer's rows show where each part lies, even if the other side has no values. Sets
/// Transform::measured_groups where they do.
void measure_groups(Links& links);

}  // namespace tensorgraft::matching
