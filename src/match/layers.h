#pragma once

#include "match/link.h"
#include "match/scope.h"

namespace tensorgraft::matching {

inline constexpr std::string_view doubt_about_choice =
    "several layers have this shape, and neither names nor order tell them apart";

/// Links the free layers of two scopes that correspond: first by shape, and among those of one
/// shape by their names, their order and their neighbours. Adds candidates for what stays open.
void link_layers(const Scope& source, const Scope& target, Links& links);

}  // namespace tensorgraft::matching
