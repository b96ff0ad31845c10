#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/path.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft::model_folder {

/// The text of a `config.json` that has the checkpoint's dtype, quantization, vocabulary, classes,
/// layers, positions and ties, where edits have changed those. Empty when the file is still true,
/// or cannot be read. Adds a concern for a change that no config can express.
std::optional<std::string> updated_config(const Path& file, const Checkpoint& checkpoint,
                                          std::vector<Concern>& concerns);

/// Whether that config will have `tie_word_embeddings` turned off, which ends all of a model's
/// ties.
bool unties_output_layer(const Checkpoint& checkpoint);

}  // namespace tensorgraft::model_folder
