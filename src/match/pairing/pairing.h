#pragma once

#include <string>

#include "match/pairing/pair.h"

namespace tensorgraft::matching {

/// Which layers of the source are which of the target, by names and shapes. Leaves all weights
/// free.
Pairs pair_models(Sides<Scope> models);

/// Shapes recur in models that have nothing to do with each other, so pairs stand only where they
/// explain enough. Casts doubt on those that do not, or removes all and returns why.
std::string test_kinship(const Sides<Scope>& models, Pairs& pairs);

}  // namespace tensorgraft::matching
