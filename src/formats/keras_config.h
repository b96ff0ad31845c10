#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"
#include "tensorgraft/checkpoint.h"

// What the config of a Keras model shows of its weights, whether those are in a file or in memory.

namespace tensorgraft {

struct KerasLayer {
  /// The names of the entries that are its own.
  std::vector<std::string> weights{};
  /// For a lookup whose tokens are not in the config: opens them, one to a line.
  std::function<SourcePtr()> vocabulary{};
};

/// By the names of a layer and of those that hold it, such as "tower/dense_1".
using KerasLayers = std::map<std::string, KerasLayer>;

/// The checkpoint of a live model, with the facts that its `.keras` file would have.
Checkpoint with_keras_config(const Checkpoint& checkpoint, std::string_view config,
                             const KerasLayers& layers);

}  // namespace tensorgraft
