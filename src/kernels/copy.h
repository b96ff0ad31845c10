#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

namespace tensorgraft {

/// One axis of a copy, with the strides in bytes on either side.
struct CopyAxis {
  std::int64_t size;
  std::int64_t from;
  std::int64_t to;
};

/// The same copy in as few axes as can express it, in the order of the source's bytes: largest
/// source stride first. Axes of size 1 are gone, so a single cell has none.
std::vector<CopyAxis> copy_axes(const Shape& size, const Shape& from, const Shape& to);

/// Copies cells of `width` bytes along axes from copy_axes(). Transposes are tiled for the cache.
void copy_strided(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                  std::size_t width);

/// Turns big-endian values into little-endian ones. The halves of a complex number swap apart.
void swap_byte_order(MutableBytes values, DType dtype);

}  // namespace tensorgraft
