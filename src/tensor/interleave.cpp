#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "tensor/kinds.h"
#include "tensor/reordering.h"

namespace tensorgraft {
namespace {

class InterleavedTensor final : public TensorImpl {
 public:
  InterleavedTensor(Shape shape, std::vector<Tensor> parts)
      : TensorImpl(parts.front().dtype(), std::move(shape)), parts_(std::move(parts)) {
    for (const Tensor& part : parts_) {
      has_values_ &= part.has_values();
      access_ = access_ | part.impl().access();
    }
  }

  bool has_values() const override { return has_values_; }
  Access access() const override { return access_; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    if (!visit.enters(*this)) return;
    for (const Tensor& part : parts_) part.impl().for_each_extent(visit);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::int64_t count = std::ssize(parts_);
    Box share = box;
    Window spread = out;
    spread.strides[0] *= count;
    for (std::int64_t i = 0; i < std::min(count, box.size[0]); ++i) {
      const std::int64_t row = box.start[0] + i;
      share.start[0] = row / count;
      share.size[0] = divide_up(box.size[0] - i, count);
      spread.data = out.data + (i * out.strides[0]);
      parts_[row % count].impl().read(share, spread, worker);
    }
  }

 private:
  std::vector<Tensor> parts_;
  bool has_values_ = true;
  Access access_;
};

}  // namespace

Tensor interleave(const Tensor& source, std::span<const std::int64_t> part_rows) {
  const std::int64_t count = std::ssize(part_rows);
  if (count <= 1) return source;
  require_movable_indices(source, 0);
  const std::int64_t rows = source.shape()[0];
  std::vector<Tensor> parts;
  Box box = whole(source.shape());
  for (std::int64_t i = 0; i < count; ++i) {
    box.size[0] = divide_up(rows - i, count);
    if (part_rows[i] != box.size[0]) {
      throw invalid_argument("part {} has {} rows, but {} rows in {} parts by mod would give it {}",
                             i, part_rows[i], rows, count, box.size[0]);
    }
    parts.push_back(slice(source, box));
    box.start[0] += box.size[0];
  }
  return make_tensor<InterleavedTensor>(source.shape(), std::move(parts));
}

Tensor interleave(const Tensor& source, std::int64_t count) {
  std::vector<std::int64_t> part_rows;
  for (std::int64_t i = 0; i < std::min(count, source.shape()[0]); ++i)
    part_rows.push_back(divide_up(source.shape()[0] - i, count));
  return interleave(source, part_rows);
}

Tensor deinterleave(const Tensor& source, std::int64_t count) {
  const std::int64_t rows = source.shape()[0];
  if (count <= 1 || count >= rows) return source;
  // The rows that divide evenly are one transpose, so all parts share one pass over the source.
  const std::int64_t rounds = rows / count;
  Shape part = source.shape();
  part[0] = rounds;
  Shape table = part;
  table.insert(table.begin() + 1, count);
  AxisOrder order(table.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[1]);
  const Tensor by_part = permute(reshape(slice_along(source, 0, 0, rounds * count), table), order);
  std::vector<Tensor> pieces;
  for (std::int64_t i = 0; i < count; ++i) {
    pieces.push_back(reshape(slice_along(by_part, 0, i, 1), part));
    if (i < rows % count) pieces.push_back(slice_along(source, 0, (rounds * count) + i, 1));
  }
  return concatenate(pieces, 0);
}

}  // namespace tensorgraft
