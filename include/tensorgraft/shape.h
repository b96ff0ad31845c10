#pragma once

#include <cstdint>
#include <vector>

namespace tensorgraft {

/// One number per axis, outermost first. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// The indices from `start[axis]` up to `start[axis] + size[axis]` on each axis.
struct Box {
  Shape start;
  Shape size;

  bool operator==(const Box&) const = default;
};

}  // namespace tensorgraft
