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

/// Describes a copy in the fewest axes, sorted by falling source stride. Axes of size 1 are dropped
/// and contiguous axes are merged, so the copy of a single cell has no axes.
std::vector<CopyAxis> copy_axes(const Shape& size, const Shape& from, const Shape& to);

/// Copies cells of `width` bytes along axes from copy_axes(). Transposes are tiled for the cache.
void copy_strided(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                  std::size_t width);

/// An axis on which cells are chosen by their indices.
struct PickedAxis {
  /// The source has `size` indices, from `first` on.
  CopyAxis axis;
  std::int64_t first;
  /// Position `i` of the destination takes `indices[i]`, or is left alone if the source lacks that.
  std::span<const std::int64_t> indices;
};

/// As copy_strided(), with one more axis.
void copy_picked(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                 const PickedAxis& picked, std::size_t width);

/// Converts big-endian values to little-endian, each half of a complex number separately.
void swap_byte_order(MutableBytes values, DType dtype);

}  // namespace tensorgraft
