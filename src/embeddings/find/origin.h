#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tensorgraft/checkpoint.h"

// Where and when in training a checkpoint was saved, for the record of an export.

namespace tensorgraft::embeddings {

/// Its absolute path, or its URL without credentials and query. Empty when it came from no file.
std::string absolute_path_of(const Checkpoint& checkpoint);

/// From the first that it has of: a counter of its own, the Trainer's state, its optimizers'
/// counters if they agree, and a path whose number can only be a step.
std::optional<std::int64_t> training_step_of(const Checkpoint& checkpoint);

}  // namespace tensorgraft::embeddings
