#pragma once

#include <vector>

#include "match/layout/link.h"

// What a link makes of its sources, as lazy tensors.

namespace tensorgraft::matching {

/// The tensors of one side, for one member of a stack.
std::vector<Tensor> tensors_of(const Link& link, const std::vector<Weight*>& side,
                               std::size_t member);

/// The sources of one member, after the steps that come before a join or a cut.
std::vector<Tensor> prepared_sources(const Link& link, const Recipe& recipe, std::size_t member);

/// Joins several tensors as the recipe says, or cuts one into its parts.
std::vector<Tensor> joined_or_cut(const std::vector<Tensor>& tensors, const Recipe& recipe);

/// The targets of one member.
std::vector<Tensor> made_by(const Link& link, const Recipe& recipe, std::size_t member);

/// Each whole target of a link that copies no other target.
std::vector<Tensor> made_by(const Link& link);

}  // namespace tensorgraft::matching
