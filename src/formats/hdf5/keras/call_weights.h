#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/hdf5/keras/graph.h"
#include "formats/keras_config.h"

namespace tensorgraft::hdf5 {

/// The names of the weights of the layer at `path`, and then of the layers that it holds.
std::vector<std::string_view> weights_within(const KerasLayers& layers, const std::string& path);

/// Finds the entries that a call uses. Both arguments must outlive it.
class CallWeights {
 public:
  CallWeights(const KerasLayers& layers, std::span<Entry> entries);

  /// Those of the layer, and of the layers that it holds.
  std::vector<Entry*> of(const Call& call) const;
  /// The nearest matrix on the chain of single inputs that leads to `part`, or null.
  Entry* maker_of(const Call& part) const;

 private:
  const KerasLayers& layers_;
  std::unordered_map<std::string_view, Entry*> by_name_;
};

}  // namespace tensorgraft::hdf5
