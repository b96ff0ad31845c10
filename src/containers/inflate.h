#pragma once

#include <memory>

#include "io/source.h"
#include "tensor/extent.h"

namespace tensorgraft {

/// Decodes a raw deflate stream.
std::unique_ptr<Decoder> inflater(SourceRange compressed);

}  // namespace tensorgraft
