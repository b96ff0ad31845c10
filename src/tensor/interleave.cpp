#include <algorithm>

#include "base/errors.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

class InterleavedTensor final : public TensorImpl {
 public:
  InterleavedTensor(Shape shape, std::vector<Tensor> parts)
      : TensorImpl(parts.front().dtype(), std::move(shape)), parts_(std::move(parts)) {
    for (const Tensor& part : parts_) {
      has_values_ &= part.has_values();
      access_.in_order |= part.impl().access().in_order;
      access_.scattered |= part.impl().access().scattered;
    }
  }

  bool has_values() const override { return has_values_; }
  Access access() const override { return access_; }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::int64_t count = std::ssize(parts_);
    Box share = box;
    Window spread = out;
    spread.strides[0] *= count;
    for (std::int64_t i = 0; i < std::min(count, box.size[0]); ++i) {
      const std::int64_t row = box.start[0] + i;
      share.start[0] = row / count;
      share.size[0] = (box.size[0] - i + count - 1) / count;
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
  const std::int64_t rows = source.shape()[0];
  std::vector<Tensor> parts;
  Box box = whole(source.shape());
  for (std::int64_t i = 0; i < count; ++i) {
    box.size[0] = (rows - i + count - 1) / count;
    if (part_rows[i] != box.size[0]) {
      throw invalid_argument("part {} has {} rows, but {} rows dealt to {} parts would give it {}",
                             i, part_rows[i], rows, count, box.size[0]);
    }
    parts.push_back(slice(source, box));
    box.start[0] += box.size[0];
  }
  return make_tensor<InterleavedTensor>(source.shape(), std::move(parts));
}

}  // namespace tensorgraft
