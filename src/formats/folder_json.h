#pragma once

#include "codec/json.h"
#include "io/damage.h"
#include "io/path.h"

namespace tensorgraft::model_folder {

/// Gives a JSON file's content to `read`. Passes over a file that is missing or damaged, or that
/// lacks what `read` asks of it.
template <typename Read>
void with_json(const Path& file, const Read& read) {
  try {
    if (file.is_file()) read(Json::read_file(*file.open()));
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
  }
}

}  // namespace tensorgraft::model_folder
