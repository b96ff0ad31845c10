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

/// All of an extent as DType::unknown. It keeps `shape` if an element takes one byte, and is
/// otherwise flat.
Tensor raw_bytes(const Shape& shape, ExtentPtr extent);

/// Packed FP4 has two spellings of the same bytes: float4_e2m1fn [2, 6] counts values, and torch's
/// float4_e2m1fn_x2 [2, 3] counts pairs. Returns `source` in the spelling `dtype`, or as it is when
/// it has no such spelling.
Tensor respelled(const Tensor& source, DType dtype);

/// A tensor that reads as `integers`, and carries their quantization parameters.
Tensor quantized(const Tensor& integers, Quantization quantization);

Tensor empty_strings(DType dtype, const Shape& shape);
/// Zero bytes, or empty strings.
Tensor zeros(DType dtype, const Shape& shape);
/// `value` in every cell of a floating dtype, and zeros() for any other.
Tensor constant(DType dtype, const Shape& shape, double value);
/// Floats that are spread evenly between `-bound` and `bound`. None is zero, and equal seeds give
/// equal values.
Tensor noise(DType dtype, Shape shape, double bound, std::uint64_t seed);
/// 0, 1, 2 and so on, in float64.
Tensor indices(std::int64_t count);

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

using SharedIndices = std::shared_ptr<const std::vector<std::int64_t>>;

/// Index `i` of the result's `axis` is index `indices[i]` of the source's. Like permute(), this and
/// the functions below that move rows refuse strings, and values that are packed along the axis.
Tensor gather(const Tensor& source, SharedIndices indices, std::size_t axis = 0);

/// A choice of rows that is too large to list. It is worked out again for each batch of rows.
struct RowFilter {
  /// The rows of one batch that are kept, in rising order.
  std::function<std::vector<std::int64_t>(std::int64_t batch, Worker& worker)> rows_in;
  /// For each batch, and for the end: how many rows the earlier batches keep.
  std::vector<std::int64_t> kept_before;
};

Tensor filter_rows(const Tensor& source, std::shared_ptr<const RowFilter> filter);

/// Sends row `i` to part `i % count`, and concatenates the parts. The inverse of interleave().
Tensor deinterleave(const Tensor& source, std::int64_t count);

/// `source` is the concatenation of P parts, of `part_rows` rows each. Row `i` of the result is row
/// `i / P` of part `i % P`. Throws invalid_argument unless the parts have the sizes that this
/// round-robin order gives.
Tensor interleave(const Tensor& source, std::span<const std::int64_t> part_rows);

/// The same for `count` parts of the sizes that deinterleave() gives.
Tensor interleave(const Tensor& source, std::int64_t count);

/// Computes `count` cells at `out` from `count` cells at `in`. Both arrays are dense.
using CellFunction =
    std::function<void(const std::byte* in, std::byte* out, std::size_t count, Worker& worker)>;

/// Each cell of the result is a function of the same cell of the source.
Tensor map_cells(const Tensor& source, DType dtype, CellFunction function);

/// How each group of `cells` cells along `axis` stands for `values` values of `dtype`.
struct Unpacking {
  DType dtype;
  std::size_t axis;
  std::int64_t cells;
  std::int64_t values;
  /// Turns the dense array [groups, cells, width] into the dense array [groups, values, width].
  /// `width` is 1 when `axis` is the last. Neither array is aligned.
  std::function<void(const std::byte* in, std::byte* out, std::size_t groups, std::size_t width)>
      function;
};

/// The first `length` values along that axis. The source may end within its last group.
Tensor unpack(const Tensor& source, std::int64_t length, Unpacking unpacking);

/// As CellFunction, with one dense array for each of several sources, which have one shape.
using ZipFunction =
    std::function<void(std::span<const std::byte* const> in, std::byte* out, std::size_t count)>;

Tensor zip_cells(std::vector<Tensor> sources, DType dtype, ZipFunction function);

/// The cells of `set` where the one-byte `mask` is not zero, and those of `clear` elsewhere.
Tensor where(const Tensor& mask, const Tensor& set, const Tensor& clear);

}  // namespace tensorgraft
