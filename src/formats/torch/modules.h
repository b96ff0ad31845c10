#pragma once

#include <functional>
#include <optional>

#include "formats/torch/archive.h"

namespace tensorgraft::torch {

/// What `state_dict()` would give for a pickled or scripted module, as a flat dict; empty for any
/// other value. A child that is no module, such as packed weights, is an item as it is.
/// `spend` is told of the work done, so that it can bound it.
std::optional<pickle::Value> state_dict_of(Archive& archive, pickle::Value value,
                                           const std::function<void(std::size_t)>& spend);

}  // namespace tensorgraft::torch
