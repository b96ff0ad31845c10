#pragma once

#include "formats/reader.h"

namespace tensorgraft {

/// Makes a model folder of weights that lie in another form than transformers', if `folder` has a
/// config.json. An output folder then gets the config and the tokenizer.
void add_model_files(Contents& model, const Path& folder, const Damage& damage);

}  // namespace tensorgraft
