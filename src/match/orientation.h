#pragma once

#include <span>

#include "match/model.h"

namespace tensorgraft::matching {

/// Works out which way round each layer of a model stores its weight: from its own shapes, else
/// from those of the layers like it, else from the habits of its framework.
void orient(std::span<Layer* const> layers);

}  // namespace tensorgraft::matching
