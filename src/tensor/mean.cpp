#include "engine/engine.h"
#include "kernels/copy.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// Means up to this size are computed once in a job, however many blocks repeat them.
constexpr std::int64_t remembered_cells = 32 << 10;

Shape with_size(Shape shape, std::size_t axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

/// The mean of a float64 source. Each sum runs along the axis in order, whatever the block size.
class MeanTensor final : public DerivedTensor {
 public:
  MeanTensor(const Tensor& source, std::size_t axis, std::int64_t length)
      : DerivedTensor(DType::float64, with_size(source.shape(), axis, length), source),
        axis_(axis) {}

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const Shape all = with_size(shape(), axis_, 1);
    if (element_count(all) <= remembered_cells) {
      const auto& means = worker.once<std::string>(this, [&] {
        std::string computed(element_count(all) * sizeof(double), '\0');
        compute(whole(all), mutable_bytes_of(computed).data(), worker);
        return computed;
      });
      const Shape strides = repeating_strides(all);
      copy_strided(bytes_of(means).data() + offset_of(box.start, strides), out.data,
                   copy_axes(box.size, strides, out.strides), sizeof(double));
      return;
    }
    const Worker::Scratch means(worker);
    const BlockGrid grid(with_size(box.size, axis_, 1), std::ssize(means) / cell_bytes());
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      compute(shifted_by(block, box.start), means.data(), worker);
      const Shape repeated = with_size(block.size, axis_, box.size[axis_]);
      copy_strided(means.data(), out.at(block.start).data,
                   copy_axes(repeated, repeating_strides(block.size), out.strides), sizeof(double));
    }
  }

 private:
  Shape repeating_strides(const Shape& size) const {
    return with_size(dense_strides(size, sizeof(double)), axis_, 0);
  }

  /// The means of a box that is 1 long on the axis, in C order.
  void compute(const Box& box, std::byte* means, Worker& worker) const {
    const std::int64_t length = source().shape()[axis_];
    const std::size_t size = element_count(box.size) * sizeof(double);
    const Shape strides = repeating_strides(box.size);
    std::memset(means, 0, size);
    const Worker::Scratch values(worker);
    const BlockGrid grid(with_size(box.size, axis_, length), std::ssize(values) / cell_bytes());
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      read_dense(source(), shifted_by(block, with_size(box.start, axis_, 0)), values.data(),
                 worker);
      add(values.data(), block.size, {means + offset_of(block.start, strides), strides});
      worker.advance(0);
    }
    for (std::size_t at = 0; at < size; at += sizeof(double)) {
      store(means + at, load<double>(means + at) / static_cast<double>(length));
    }
  }

  static void add(const std::byte* values, const Shape& size, const Window& sums) {
    const Shape rows(size.begin(), size.end() - 1);
    Shape row(rows.size());
    do {
      std::byte* sum = sums.data + offset_of(row, sums.strides);
      for (std::int64_t i = 0; i < size.back(); ++i) {
        store(sum, load<double>(sum) + load<double>(values));
        sum += sums.strides.back();
        values += sizeof(double);
      }
    } while (advance(row, rows));
  }

  std::size_t axis_;
};

}  // namespace

Tensor mean_along(const Tensor& source, std::size_t axis, std::int64_t length) {
  const Tensor wide = cast(source, DType::float64, Overflow::report);
  return cast(make_tensor<MeanTensor>(wide, axis, length), source.dtype(), Overflow::report);
}

}  // namespace tensorgraft
