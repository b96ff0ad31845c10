#pragma once

namespace tensorgraft {

/// How a tensor reads best.
struct Access {
  /// One thread should read it from first to last.
  bool in_order = false;
  /// A block's bytes lie far apart, as in a transpose, so blocks should be as large as can be.
  bool scattered = false;
};

}  // namespace tensorgraft
