#pragma once

#include "match/link.h"

namespace tensorgraft::matching {

/// So many layers with the same names are no chance, however large the models.
inline constexpr std::size_t many_same_names = 20;

inline constexpr std::string_view same_name_evidence =
    "the same names, apart from scopes, wrappers and spelling";

/// Links the layers that have the same names below some pair of scopes, apart from wrappers,
/// separators and the spelling of leaves. Equal names count only where the two scopes agree at
/// large, and not in a numbered run whose numbers have shifted. Takes linear time.
void link_same_names(Model& source, Model& target, Links& links);

/// Adds a candidate for each free target whose very name and shape a free source has. graft alone
/// would take those, so the user must hear why the match does not.
void add_same_name_candidates(const Model& source, const Model& target, Links& links);

}  // namespace tensorgraft::matching
