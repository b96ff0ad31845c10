#pragma once

#include <memory>

#include "engine/extent.h"
#include "io/source.h"

namespace tensorgraft {

/// Decodes a raw deflate stream.
std::unique_ptr<Decoder> inflater(SourceRange compressed);

}  // namespace tensorgraft
