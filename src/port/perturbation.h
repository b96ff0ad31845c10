#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensorgraft/checkpoint.h"

// Fresh weights hide wrong rules: two norms of ones can trade places, and behind a gate of zeros
// any layout passes. So the search runs on a stand-in for a fine-tune.

namespace tensorgraft::porting {

/// New values, with noise in them, for those of the `parameters` that are nearly constant.
std::vector<Entry> perturbation_of(const Checkpoint& weights,
                                   std::span<const std::string> parameters);

/// The weights with those values, also under the names that are tied to them.
Checkpoint perturbed(const Checkpoint& weights, std::span<const Entry> perturbation);

}  // namespace tensorgraft::porting
