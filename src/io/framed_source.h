#pragma once

#include <cstdint>
#include <functional>

#include "io/source.h"

namespace tensorgraft {

/// `size` bytes that lie in or about `frame`, behind a header that is not worth a request until
/// they are read. `locate` reads it, and returns their offset in the frame's source.
SourcePtr framed_source(SourceRange frame, std::uint64_t size,
                        std::function<std::uint64_t()> locate);

}  // namespace tensorgraft
