#pragma once

#include <deque>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/hdf5/keras/graph.h"
#include "formats/keras_config.h"

namespace tensorgraft::hdf5 {

/// Finds the entries that a call uses. Both arguments must outlive it.
class CallWeights {
 public:
  CallWeights(const KerasLayers& layers, std::span<Entry> entries);

  /// Those of the layer, and of the layers that it holds.
  std::vector<Entry*> of(const Call& call) const;
  /// The weight that makes a feature, or null if no layer on its own way has a matrix.
  Entry* maker_of(const Call& part) const;

 private:
  const KerasLayers& layers_;
  std::unordered_map<std::string_view, Entry*> by_name_;
};

/// Marks which ids each table looks up, and which concatenated features each weight reads.
void describe_features(const std::deque<Call>& calls, const CallWeights& weights,
                       const KerasLayers& layers);

}  // namespace tensorgraft::hdf5
