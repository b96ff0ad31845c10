#pragma once

#include "match/link.h"

namespace tensorgraft::matching {

/// So many layers with the same names are no chance, however large the models.
inline constexpr std::size_t many_same_names = 20;

/// Links the layers that have the same names below some pair of scopes, apart from wrappers,
/// separators and the spelling of leaves. Equal names count only where the two scopes agree at
/// large, and not in a numbered run whose numbers have shifted. Takes linear time.
void link_same_names(Model& source, Model& target, Links& links);

}  // namespace tensorgraft::matching
