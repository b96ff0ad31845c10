#include "formats/torch/sparse.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "engine/engine.h"
#include "formats/expansion.h"
#include "kernels/cast.h"

namespace tensorgraft::torch {
namespace {

/// Every layout as runs of equal length, each contiguous both in the values and in the dense form.
struct Runs {
  struct Run {
    std::int64_t dense;
    std::int64_t value;
  };
  std::vector<Run> runs;
  std::int64_t length = 1;
  std::string values;
};

void require(bool holds) {
  if (!holds) throw data_loss("a sparse tensor's indices do not fit its shape or its values");
}

Shape axes(const Shape& shape, std::size_t first, std::size_t end = limits::rank) {
  require(first <= shape.size());
  return {shape.begin() + static_cast<std::ptrdiff_t>(first),
          shape.begin() + static_cast<std::ptrdiff_t>(std::min(end, shape.size()))};
}

std::string load_bytes(const Tensor& tensor, Worker& worker) {
  if (tensor.bytes() > limits::document_bytes)
    throw limit_exceeded("a sparse tensor is too large to make dense");
  std::string bytes(tensor.bytes(), '\0');
  read_dense(tensor.impl(), whole(tensor.shape()), mutable_bytes_of(bytes).data(), worker);
  return bytes;
}

std::vector<std::int64_t> load_indices(const Tensor& tensor, Worker& worker) {
  const bool is_wide = tensor.dtype() == DType::int64;
  require(is_wide || tensor.dtype() == DType::int32);
  const std::string bytes = load_bytes(tensor, worker);
  std::vector<std::int64_t> indices(tensor.elements());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    indices[i] = is_wide ? load<std::int64_t>(&bytes[8 * i]) : load<std::int32_t>(&bytes[4 * i]);
  }
  return indices;
}

Runs coordinate_runs(const Shape& shape, std::span<const Tensor> parts, Worker& worker) {
  require(parts[0].shape().size() == 2);
  const std::int64_t sparse_axes = parts[0].shape()[0];
  const std::int64_t count = parts[0].shape()[1];
  require(axes(parts[1].shape(), 1) == axes(shape, sparse_axes) && parts[1].shape()[0] == count);
  const std::vector<std::int64_t> indices = load_indices(parts[0], worker);
  const Shape strides = dense_strides(shape, 1);
  Runs result{{}, element_count(axes(shape, sparse_axes)), load_bytes(parts[1], worker)};
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t dense = 0;
    for (std::int64_t axis = 0; axis < sparse_axes; ++axis) {
      const std::int64_t index = indices[(axis * count) + i];
      require(index >= 0 && index < shape[axis]);
      dense += index * strides[axis];
    }
    result.runs.push_back({dense, i * result.length});
  }
  return result;
}

/// CSR, CSC, BSR and BSC: [batch..., rows, columns, dense...], where an item may be a block.
Runs compressed_runs(const Shape& shape, const SparseTensor::Parts& parts, Worker& worker) {
  const Shape& values = parts.tensors[2].shape();
  const bool by_row = parts.layout.ends_with('r');
  const bool has_blocks = contains(parts.layout, "_bs");
  require(!parts.tensors[1].shape().empty());
  const std::size_t batch_axes = parts.tensors[1].shape().size() - 1;
  const Shape dense_axes = axes(shape, batch_axes + 2);
  require(axes(values, batch_axes + (has_blocks ? 3 : 1)) == dense_axes &&
          axes(values, 0, batch_axes + 1) == parts.tensors[1].shape() &&
          axes(values, 0, batch_axes) == axes(shape, 0, batch_axes));
  const Shape block = has_blocks ? axes(values, batch_axes + 1, batch_axes + 3) : Shape{1, 1};
  require(block[0] > 0 && block[1] > 0);
  const Shape grid{shape[batch_axes] / block[0], shape[batch_axes + 1] / block[1]};
  const std::int64_t lines = grid[by_row ? 0 : 1];
  const std::int64_t batches = element_count(axes(shape, 0, batch_axes));
  const std::int64_t count = values[batch_axes];
  const std::vector<std::int64_t> starts = load_indices(parts.tensors[0], worker);
  const std::vector<std::int64_t> others = load_indices(parts.tensors[1], worker);
  require(std::ssize(starts) == batches * (lines + 1));

  const std::int64_t cell = element_count(dense_axes);
  Runs result{{}, block[1] * cell, load_bytes(parts.tensors[2], worker)};
  for (std::int64_t at = 0; at < batches * lines; ++at) {
    const std::int64_t batch = at / lines;
    const std::int64_t line = at % lines;
    const std::int64_t first = starts[at + batch];
    const std::int64_t end = starts[at + batch + 1];
    require(first >= 0 && first <= end && end <= count);
    for (std::int64_t item = (batch * count) + first; item < (batch * count) + end; ++item) {
      require(others[item] >= 0 && others[item] < grid[by_row ? 1 : 0]);
      const std::int64_t row =
          (batch * shape[batch_axes]) + ((by_row ? line : others[item]) * block[0]);
      const std::int64_t column = (by_row ? others[item] : line) * block[1];
      for (std::int64_t i = 0; i < block[0]; ++i) {
        result.runs.push_back({(((row + i) * shape[batch_axes + 1]) + column) * cell,
                               ((item * block[0]) + i) * result.length});
      }
    }
  }
  return result;
}

/// `sums += values`, over `size` bytes.
void accumulate(DType dtype, std::byte* sums, const std::byte* values, std::size_t size) {
  if (dtype == DType::complex32) dtype = DType::float16;
  if (dtype == DType::complex64) dtype = DType::float32;
  if (dtype == DType::complex128) dtype = DType::float64;
  const std::size_t width = info(dtype).cell_bytes;
  for (std::size_t at = 0; at < size; at += width) {
    std::array<std::byte, 8> a{};
    std::array<std::byte, 8> b{};
    if (is_floating(dtype)) {
      cast_floats(dtype, sums + at, DType::float64, a.data(), 1);
      cast_floats(dtype, values + at, DType::float64, b.data(), 1);
      store(a.data(), load<double>(a.data()) + load<double>(b.data()));
      cast_floats(DType::float64, a.data(), dtype, sums + at, 1);
    } else {
      std::memcpy(a.data(), sums + at, width);
      std::memcpy(b.data(), values + at, width);
      const std::uint64_t sum = load<std::uint64_t>(a.data()) + load<std::uint64_t>(b.data());
      std::memcpy(sums + at, encoded(dtype == DType::boolean && sum > 1 ? 1 : sum).data(), width);
    }
  }
}

/// Sorts the runs. Those at one place add up, in the order stored.
void coalesce(Runs& sparse, DType dtype) {
  std::ranges::stable_sort(sparse.runs, {}, &Runs::Run::dense);
  const std::int64_t width = info(dtype).cell_bytes;
  std::byte* values = mutable_bytes_of(sparse.values).data();
  std::size_t kept = 0;
  for (const Runs::Run run : sparse.runs) {
    if (kept > 0 && sparse.runs[kept - 1].dense == run.dense) {
      accumulate(dtype, values + (sparse.runs[kept - 1].value * width),
                 values + (run.value * width), sparse.length * width);
    } else {
      sparse.runs[kept++] = run;
    }
  }
  sparse.runs.resize(kept);
}

}  // namespace

SparseTensor::SparseTensor(Shape shape, Parts parts, bool is_oversized)
    : TensorImpl(parts.tensors.back().dtype(), std::move(shape)),
      parts_(std::move(parts)),
      is_oversized_(is_oversized) {
  constexpr std::array layouts{"torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc",
                               "torch.sparse_bsr", "torch.sparse_bsc"};
  if (std::ranges::count(layouts, parts_.layout) == 0 || is_packed(dtype())) {
    throw unimplemented("the layout {} of {} is not known", in_quotes(parts_.layout),
                        name_of(dtype()));
  }
}

void SparseTensor::read(const Box& box, const Window& out, Worker& worker) const {
  if (is_oversized_) count_oversized_read(element_count(box.size) * cell_bytes(), worker);
  const auto& sparse = worker.once<Runs>(this, [&] {
    Runs runs = parts_.layout == coo ? coordinate_runs(shape(), parts_.tensors, worker)
                                     : compressed_runs(shape(), parts_, worker);
    coalesce(runs, dtype());
    return runs;
  });
  const std::int64_t width = cell_bytes();
  const Shape strides = dense_strides(shape(), 1);
  // A row takes in as many axes as lie evenly in both the tensor and the window.
  Shape rows = box.size;
  std::int64_t length = 1;
  std::int64_t step = 0;
  for (; !rows.empty() && strides[rows.size() - 1] == length; rows.pop_back()) {
    const std::int64_t stride = out.strides[rows.size() - 1];
    if (length == 1) step = stride;
    if (stride != step * length) break;
    length *= rows.back();
  }
  Shape row(rows.size());
  do {
    std::byte* cells = out.data + offset_of(row, out.strides);
    if (step == width) {
      std::memset(cells, 0, length * width);
    } else {
      for (std::int64_t i = 0; i < length; ++i) std::memset(cells + (i * step), 0, width);
    }
    const std::int64_t start = offset_of(box.start, strides) + offset_of(row, strides);
    auto run = std::ranges::upper_bound(sparse.runs, start - sparse.length, {}, &Runs::Run::dense);
    for (; run != sparse.runs.end() && run->dense < start + length; ++run) {
      const std::int64_t end = std::min(run->dense + sparse.length, start + length);
      for (std::int64_t at = std::max(run->dense, start); at < end; ++at) {
        std::memcpy(cells + ((at - start) * step),
                    &sparse.values[(run->value + at - run->dense) * width], width);
      }
    }
  } while (advance(row, rows));
}

}  // namespace tensorgraft::torch
