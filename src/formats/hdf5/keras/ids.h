#pragma once

#include <optional>
#include <string>

#include "checkpoint/facts.h"
#include "formats/hdf5/keras/graph.h"
#include "formats/hdf5/keras/keras.h"

namespace tensorgraft::hdf5 {

/// The call that made the ids which `call` gives or encodes.
const Call& maker_of_ids(const Call& call);

/// What the ids that a call gives stand for, for an axis of `count` indices.
Axis ids_of(const Call& call, std::int64_t count, const KerasLayers& layers);

}  // namespace tensorgraft::hdf5
