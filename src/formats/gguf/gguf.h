#pragma once

#include "formats/reader.h"

namespace tensorgraft::gguf {

/// Versions 2 and 3, in one file or split. Block-quantized tensors are raw blocks.
FormatReader reader();

}  // namespace tensorgraft::gguf
