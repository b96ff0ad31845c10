#pragma once

#include "match/link.h"
#include "match/scope.h"

namespace tensorgraft::matching {

/// Links the free layers of two scopes that correspond: first by shape, and among those of one
/// shape by their names, their order and their neighbours. Adds candidates for what stays open.
void link_layers(const Scope& source, const Scope& target, Links& links);

}  // namespace tensorgraft::matching
