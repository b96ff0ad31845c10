#pragma once

#include <span>
#include <string>
#include <vector>

#include "embeddings/find/catalog.h"

// The tables of torch, TorchRec, Keras and Flax, which are the weights of embedding layers.

namespace tensorgraft::embeddings {

/// Changes the kind of each matrix that is such a weight, or may be one. Of tied tables only the
/// first is marked. Returns the names of those whose quantized dtype no table can have.
std::vector<std::string> mark_layer_tables(const Checkpoint& checkpoint,
                                           std::span<Variable> variables);

}  // namespace tensorgraft::embeddings
