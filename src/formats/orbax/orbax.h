#pragma once

#include "formats/reader.h"

namespace tensorgraft::orbax {

FormatReader reader();

/// Whether a folder is one step of a run, or one item of a step.
bool is_checkpoint(const Path& folder);

}  // namespace tensorgraft::orbax
