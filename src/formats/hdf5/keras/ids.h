#pragma once

#include <optional>
#include <string>

#include "checkpoint/facts.h"
#include "formats/hdf5/keras/graph.h"
#include "formats/hdf5/keras/keras.h"

namespace tensorgraft::hdf5 {

/// What the model's author called the input that a call's values come from, if there is just one.
std::string input_name_of(const Call& call);

/// What the ids that a call gives stand for, for an axis of `count` indices.
Axis ids_of(const Call& call, std::int64_t count, const LayerIndex& layers, const Package& package);

}  // namespace tensorgraft::hdf5
