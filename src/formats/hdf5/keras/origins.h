#pragma once

#include <string>

#include "formats/hdf5/keras/graph.h"

// Words for where a value comes from, which stay the same when other parts of a model change.

namespace tensorgraft::hdf5 {

/// Whether a call only gives its input another shape or dtype, or drops values in training.
bool only_moves_values(const Call& call);

/// What the model's author called the input that a call's values come from, if there is just one.
std::string input_name_of(const Call& call);

/// The inputs and the operations that make a value, such as `price.Abs` or `Subtract.a.b`. With
/// `in_full`, also a digest of those operations' settings.
std::string derivation_of(const Call& call, bool in_full);

}  // namespace tensorgraft::hdf5
