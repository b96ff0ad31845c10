#pragma once

#include "formats/reader.h"

namespace tensorgraft::huggingface {

/// A model folder, or the index of one.
FormatReader reader();

}  // namespace tensorgraft::huggingface
