#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "tensor/expression/block.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

/// One matrix of a factor. It is read whole if the cache takes it, and otherwise panel by panel.
template <typename Number>
class Factor {
 public:
  /// `batch` indexes the product's leading axes, of which the factor may have a size of 1.
  Factor(const TensorImpl& tensor, const Shape& batch, Worker& worker)
      : tensor_(tensor), box_(whole(tensor.shape())), scratch_(worker), worker_(worker) {
    for (std::size_t axis = 0; axis < batch.size(); ++axis) {
      box_.start[axis] = box_.size[axis] == 1 ? 0 : batch[axis];
      box_.size[axis] = 1;
    }
    whole_ = worker.cache().get({&tensor, offset_of(box_.start, dense_strides(tensor.shape(), 1))},
                                element_count(box_.size) * sizeof(Number), [&](std::byte* values) {
                                  read_dense(tensor, box_, values, worker);
                                });
  }

  bool is_whole() const { return whole_ != nullptr; }

  /// Valid until the next call. Unless is_whole(), it must fit a scratch.
  Panel<const Number> panel(std::int64_t row, std::int64_t rows, std::int64_t column,
                            std::int64_t columns) {
    if (is_whole()) return panel_at(whole_.get(), tensor_.shape().back()).from(row, column);
    const std::size_t last = box_.size.size() - 1;
    std::tie(box_.start[last - 1], box_.size[last - 1]) = std::pair(row, rows);
    std::tie(box_.start[last], box_.size[last]) = std::pair(column, columns);
    read_dense(tensor_, box_, scratch_.data(), worker_);
    return panel_at(scratch_.data(), columns);
  }

 private:
  static Panel<const Number> panel_at(const std::byte* values, std::size_t pitch) {
    return {reinterpret_cast<const Number*>(values), pitch};
  }

  const TensorImpl& tensor_;
  Box box_;
  Worker::Scratch scratch_;
  Worker& worker_;
  std::shared_ptr<const std::byte> whole_;
};

/// The factors have the product's dtype and rank. A read takes only the rows and columns of its
/// box.
template <typename Number>
class ProductTensor final : public TensorImpl {
 public:
  ProductTensor(Shape shape, Tensor left, Tensor right)
      : TensorImpl(dtype_of<Number>, std::move(shape)),
        left_(std::move(left)),
        right_(std::move(right)) {}

  bool has_values() const override { return left_.has_values() && right_.has_values(); }

  /// Every block needs all of the right factor, so a large one wants few blocks.
  Access access() const override {
    return {.scattered = depth() * shape().back() * sizeof(Number) > usually_cached_bytes};
  }

  void for_each_extent(const ExtentVisitor& visit) const override {
    left_.impl().for_each_extent(visit);
    right_.impl().for_each_extent(visit);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const auto leading = [](const Shape& all) { return Shape(all.begin(), all.end() - 2); };
    const auto last_two = [](const Shape& all) { return Shape(all.end() - 2, all.end()); };
    const Box batches{leading(box.start), leading(box.size)};
    Shape index(batches.size.size());
    do {
      const Shape batch = shifted_by({index, index}, batches.start).start;
      Factor<Number> left(left_.impl(), batch, worker);
      Factor<Number> right(right_.impl(), batch, worker);
      read_matrix(left, right, {last_two(box.start), last_two(box.size)},
                  {out.data + offset_of(index, leading(out.strides)), last_two(out.strides)},
                  worker);
    } while (advance(index, batches.size));
  }

 private:
  std::int64_t depth() const { return left_.shape().back(); }

  static bool is_panel(const Window& out) {
    constexpr std::int64_t width = sizeof(Number);
    return out.strides[1] == width && out.strides[0] >= 0 && out.strides[0] % width == 0 &&
           reinterpret_cast<std::uintptr_t>(out.data) % width == 0;
  }

  void read_matrix(Factor<Number>& left, Factor<Number>& right, const Box& box, const Window& out,
                   Worker& worker) const {
    if (left.is_whole() && right.is_whole() && is_panel(out)) {
      const Panel<Number> sums{reinterpret_cast<Number*>(out.data),
                               out.strides[0] / sizeof(Number)};
      return multiply(left, right, box, sums, depth());
    }
    const Worker::Scratch sums(worker);
    const auto side = static_cast<std::int64_t>(std::sqrt(sums.size() / sizeof(Number)));
    for (std::int64_t row = 0; row < box.size[0]; row += side) {
      for (std::int64_t column = 0; column < box.size[1]; column += side) {
        const Box tile{{row, column},
                       {std::min(side, box.size[0] - row), std::min(side, box.size[1] - column)}};
        multiply(left, right, shifted_by(tile, box.start),
                 {reinterpret_cast<Number*>(sums.data()), static_cast<std::size_t>(tile.size[1])},
                 side);
        copy_block(sums.data(), tile, out, cell_bytes());
        worker.advance(0);
      }
    }
  }

  /// Goes through the depth in runs of `step`.
  void multiply(Factor<Number>& left, Factor<Number>& right, const Box& tile, Panel<Number> out,
                std::int64_t step) const {
    for (std::int64_t k = 0; k < depth(); k += step) {
      const std::int64_t run = std::min(step, depth() - k);
      arithmetic<Number>().multiply({left.panel(tile.start[0], tile.size[0], k, run),
                                     right.panel(k, run, tile.start[1], tile.size[1]), out,
                                     static_cast<std::size_t>(tile.size[0]),
                                     static_cast<std::size_t>(run),
                                     static_cast<std::size_t>(tile.size[1]), k > 0});
    }
  }

  Tensor left_;
  Tensor right_;
};

}  // namespace

Expression product(const Expression& left, const Expression& right) {
  const auto clash = [&](const char* why) {
    return invalid_argument("shapes {} and {} have no matrix product, as {}",
                            to_string(left.shape()), to_string(right.shape()), why);
  };
  Shape from = left.shape();
  Shape to = right.shape();
  if (from.empty() || to.empty()) throw clash("one is a single number");
  // A vector counts as a row on the left and as a column on the right.
  if (to.size() == 1) to.push_back(1);
  const std::size_t rank = std::max(from.size(), to.size());
  from.insert(from.begin(), rank - from.size(), 1);
  to.insert(to.begin(), rank - to.size(), 1);
  if (from.back() != to[rank - 2]) throw clash("their inner sizes differ");
  Shape shape = from;
  shape.back() = to.back();
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    if (shape[axis] == 1) shape[axis] = to[axis];
    if (to[axis] != 1 && to[axis] != shape[axis])
      throw clash("their leading axes do not broadcast");
  }
  const DType precision = std::max(left.precision(), right.precision());
  const Tensor rows = evaluate(reshaped(left, from), precision);
  const Tensor columns = evaluate(reshaped(right, to), precision);
  const Tensor sums = precision == DType::float32
                          ? make_tensor<ProductTensor<float>>(shape, rows, columns)
                          : make_tensor<ProductTensor<double>>(shape, rows, columns);
  const Expression result = from.back() == 0 ? broadcast(0.0, shape) : sums;
  if (left.shape().size() == 1) shape.erase(shape.end() - 2);
  if (right.shape().size() == 1) shape.pop_back();
  return reshaped(result, shape);
}

}  // namespace tensorgraft
