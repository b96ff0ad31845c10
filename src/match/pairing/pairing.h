#pragma once

#include <string>

#include "match/pairing/pair.h"

namespace tensorgraft::matching {

/// Which layers of the source are which of the target, by names and shapes. Leaves all weights
/// free.
Pairs pair_models(Sides<Scope> models);

/// Shapes recur in models that have nothing to do with each other. If the pairs explain too little
/// of either model, this removes them all and returns why. Otherwise it casts doubt on the weakest.
std::string check_relatedness(const Sides<Scope>& models, Pairs& pairs);

}  // namespace tensorgraft::matching
