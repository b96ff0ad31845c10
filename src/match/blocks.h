#pragma once

#include "match/link.h"

namespace tensorgraft::matching {

/// Links free layers by the structure of the two models. Numbered blocks that hold as many weights
/// are paired in order, and matched inside in the same way; then come the layers that are left.
/// Blocks that repeat are worked out once.
void link_by_structure(Model& source, Model& target, Links& links);

}  // namespace tensorgraft::matching
