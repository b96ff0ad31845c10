#pragma once

#include <string>
#include <unordered_map>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::matching {

/// Names for the weights that Keras stores by position, where the file shows what they are: those
/// in a built optimizer's list, and a layer's `vars/0`, `vars/1`.
std::unordered_map<const Entry*, std::string> names_of_positional_weights(
    const Checkpoint& checkpoint);

}  // namespace tensorgraft::matching
