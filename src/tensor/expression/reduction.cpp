#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/errors.h"
#include "tensor/expression/block.h"
#include "tensor/kinds.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

/// The running sum of one row. Value `i` adds to lane `i % lanes`, wherever blocks cut the row.
class RowSum {
 public:
  void add(std::span<const double> values) {
    std::size_t at = 0;
    for (; at < values.size() && count_ % lanes != 0; ++at) sums_[count_++ % lanes] += values[at];
    std::array<double, lanes> sums = sums_;
    for (; at + lanes <= values.size(); at += lanes) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += values[at + lane];
    }
    sums_ = sums;
    for (; at < values.size(); ++at) sums_[count_++ % lanes] += values[at];
  }

  double total() const { return std::accumulate(sums_.begin(), sums_.end(), 0.0); }

 private:
  static constexpr std::size_t lanes = 8;

  std::array<double, lanes> sums_{};
  std::size_t count_ = 0;
};

/// The sums along one axis of a float64 source, each in an order that the shape alone decides.
class SumTensor final : public DerivedTensor {
 public:
  SumTensor(const Tensor& source, std::size_t axis)
      : DerivedTensor(DType::float64, with_size(source.shape(), axis, 1), source), axis_(axis) {}

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const Worker::Scratch sums(worker);
    const BlockGrid grid(box.size, std::ssize(sums) / cell_bytes());
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      compute(shifted_by(block, box.start), reinterpret_cast<double*>(sums.data()), worker);
      copy_block(sums.data(), block, out, cell_bytes());
    }
  }

 private:
  static Shape with_size(Shape shape, std::size_t axis, std::int64_t size) {
    shape[axis] = size;
    return shape;
  }

  void compute(const Box& box, double* sums, Worker& worker) const {
    const std::int64_t length = source().shape()[axis_];
    const bool sums_rows = dense_strides(shape(), 1)[axis_] == 1;
    const Shape strides = with_size(dense_strides(box.size, 1), axis_, 0);
    std::fill_n(sums, element_count(box.size), 0);
    const Worker::Scratch memory(worker, source().access());
    const BlockGrid grid(with_size(box.size, axis_, length), std::ssize(memory) / cell_bytes());
    RowSum row;
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      read_dense(source(), shifted_by(block, box.start), memory.data(), worker);
      const auto* values = reinterpret_cast<const double*>(memory.data());
      const std::int64_t run = block.size[axis_];
      const std::int64_t inner = dense_strides(block.size, 1)[axis_];
      const double* const end = values + element_count(block.size);
      for (double* sum = sums + offset_of(block.start, strides); values != end;
           values += run * inner, sum += inner) {
        for (std::int64_t k = 0; !sums_rows && k < run; ++k)
          arithmetic<double>().combine(BinaryOperation::add, sum, values + (k * inner), sum, inner);
        if (sums_rows) row.add({values, static_cast<std::size_t>(run)});
        if (sums_rows && block.start[axis_] + run == length) *sum = std::exchange(row, {}).total();
      }
      worker.advance(0);
    }
  }

  std::size_t axis_;
};

/// The sum in float64. Neighbouring axes are merged and summed as one, since short rows, such as
/// those of a convolution's kernel, are slow.
Expression wide_sum(const Expression& values, std::span<const std::size_t> axes) {
  Shape shape = values.shape();
  std::vector<bool> is_summed(shape.size());
  for (const std::size_t axis : axes) {
    if (is_summed.at(axis)) throw invalid_argument("axis {} is given twice", axis);
    is_summed[axis] = true;
  }
  Tensor sums = evaluate(values, DType::float64);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (!is_summed[axis]) continue;
    if (axis > 0 && is_summed[axis - 1]) {
      shape[axis - 1] *= std::exchange(shape[axis], 1);
      continue;
    }
    sums = make_tensor<SumTensor>(reshape(sums, shape), axis);
    shape[axis] = 1;
  }
  return sums;
}

/// Rounds nothing, but keeps the float64 of a sum from spreading to all that is computed from it.
Expression in_precision_of(const Expression& values, const Expression& reduced) {
  return in_precision(as_tensor(reduced), values.precision());
}

}  // namespace

Expression sum(const Expression& values, std::span<const std::size_t> axes) {
  return in_precision_of(values, wide_sum(values, axes));
}

Expression mean(const Expression& values, std::span<const std::size_t> axes) {
  double count = 1;
  for (const std::size_t axis : axes) count *= static_cast<double>(values.shape().at(axis));
  return in_precision_of(values, wide_sum(values, axes) / count);
}

Expression norm(const Expression& values, std::span<const std::size_t> axes) {
  const Expression squares = apply(UnaryOperation::square, as_tensor(values));
  return in_precision_of(values, apply(UnaryOperation::sqrt, wide_sum(squares, axes)));
}

}  // namespace tensorgraft
