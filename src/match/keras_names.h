#pragma once

#include <string>
#include <unordered_map>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::matching {

/// Once its optimizer is built, Keras stores a weight under its position in a list. These are the
/// names that such weights would have had without the optimizer, from the object graph.
std::unordered_map<const Entry*, std::string> names_of_positional_weights(
    const Checkpoint& checkpoint);

}  // namespace tensorgraft::matching
