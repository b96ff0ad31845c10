#pragma once

#include <deque>

#include "formats/hdf5/keras/call_weights.h"
#include "formats/hdf5/keras/graph.h"
#include "formats/keras_config.h"

namespace tensorgraft::hdf5 {

/// Marks which ids each table looks up, and which concatenated features each weight reads.
void describe_features(const std::deque<Call>& calls, const CallWeights& weights,
                       const KerasLayers& layers);

}  // namespace tensorgraft::hdf5
