#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/impl.h"

// The kinds of lazy tensor. They compose, and making one reads nothing.

namespace tensorgraft {

/// Where a stored tensor's cells lie in its extent. Offset and strides count cells.
struct Layout {
  std::int64_t offset = 0;
  /// Empty means C order. None may be negative.
  Shape strides{};
  bool big_endian = false;
  /// Bytes of the extent that come before its first cell.
  std::uint64_t header_bytes = 0;
};

/// Throws data_loss when the tensor would reach past the extent.
Tensor stored(DType dtype, Shape shape, ExtentPtr extent, const Layout& layout = {});

/// A tensor that reads as `integers`, and carries their quantization parameters.
Tensor quantized(const Tensor& integers, Quantization quantization);

/// Zero bytes, or empty strings.
Tensor zeros(DType dtype, const Shape& shape);

/// The part of `source` in a box of elements.
Tensor slice(const Tensor& source, const Box& box);

struct Piece {
  Shape start;
  Tensor tensor;
};

/// Other tensors laid side by side. Throws data_loss unless they cover `shape` exactly once.
Tensor mosaic(DType dtype, Shape shape, std::vector<Piece> pieces);

/// Tensors of one dtype and rank, one after another along `axis`. Throws invalid_argument unless
/// their other sizes agree.
Tensor concatenate(std::span<const Tensor> parts, std::size_t axis);

/// `count` indices of one axis, from `start` on and `step` apart.
Tensor slice_along(const Tensor& source, std::size_t axis, std::int64_t start, std::int64_t count,
                   std::int64_t step = 1);

/// The values for the box `added`, which extends `grown` along `axis`.
using Padding = std::function<Tensor(const Tensor& grown, const Box& added, std::size_t axis)>;

/// Cuts each axis that is too long, and then pads each that is too short; by default with zeros.
Tensor resize(const Tensor& source, const Shape& shape, const Padding& padding = {});

/// The same elements in C order. Throws invalid_argument unless `shape` has as many.
Tensor reshape(const Tensor& source, const Shape& shape);

/// Axis `i` of the result is axis `order[i]` of the source, as in NumPy's transpose. Throws
/// invalid_argument for a bad order and for the last axis of packed values; unimplemented for
/// strings.
Tensor permute(const Tensor& source, const AxisOrder& order);

/// Index `i` of the result's `axis` is index `indices[i]` of the source's. Throws as permute()
/// does.
Tensor gather(const Tensor& source, std::vector<std::int64_t> indices, std::size_t axis = 0);

/// Sends row `i` to part `i % count`, and concatenates the parts. The inverse of interleave().
Tensor deinterleave(const Tensor& source, std::int64_t count);

/// `source` is the concatenation of P parts, of `part_rows` rows each. Row `i` of the result is row
/// `i / P` of part `i % P`. Throws invalid_argument unless the parts have the sizes that this
/// round-robin order gives.
Tensor interleave(const Tensor& source, std::span<const std::int64_t> part_rows);

/// Computes `count` cells at `out` from `count` cells at `in`. Both arrays are dense.
using CellFunction =
    std::function<void(const std::byte* in, std::byte* out, std::size_t count, Worker& worker)>;

Tensor map_cells(const Tensor& source, DType dtype, CellFunction function);

/// Casts between floating dtypes. Overflows are thrown, or added to Worker::overflows.
Tensor cast(const Tensor& source, DType dtype, Overflow overflow);

/// The mean of a floating tensor along `axis`, repeated `length` times along that axis.
Tensor mean_along(const Tensor& source, std::size_t axis, std::int64_t length);

}  // namespace tensorgraft
