#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tensorgraft/shape.h"

namespace tensorgraft {

/// What a slice takes of one axis.
struct Indices {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
  /// An integer picked one index, so the result lacks the axis.
  bool dropped = false;
};

/// NumPy's basic indexing, such as "0:4,:", for each axis of `shape`. Throws invalid_argument.
std::vector<Indices> parse_slice(std::string_view slice, const Shape& shape);

}  // namespace tensorgraft
