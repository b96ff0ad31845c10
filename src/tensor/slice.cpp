#include <algorithm>

#include "engine/engine.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// Reads the source to its end, discarding what is outside the box, so its checksum is checked.
class SliceReader final : public StringReader {
 public:
  SliceReader(const TensorImpl& source, const Box& box, Worker& worker)
      : source_(source.strings(worker)),
        box_(box),
        strides_(dense_strides(source.shape(), 1)),
        total_(element_count(source.shape())),
        index_(box.size.size()) {}

  std::string_view next() override {
    skip_to(offset_of(box_.start, strides_) + offset_of(index_, strides_));
    element_ = source_->next();
    ++position_;
    if (!advance(index_, box_.size)) skip_to(total_);
    return element_;
  }

 private:
  void skip_to(std::int64_t position) {
    for (; position_ < position; ++position_) source_->next();
  }

  std::unique_ptr<StringReader> source_;
  const Box& box_;
  Shape strides_;
  std::int64_t total_;
  Shape index_;
  std::int64_t position_ = 0;
  std::string element_;
};

class SliceTensor final : public DerivedTensor {
 public:
  SliceTensor(const Tensor& source, Shape shape, Box cells)
      : DerivedTensor(source.dtype(), std::move(shape), source), box_(std::move(cells)) {}

  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read(shifted_by(box, box_.start), out, worker);
  }

  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    return std::make_unique<SliceReader>(source(), box_, worker);
  }

 private:
  Box box_;
};

}  // namespace

Tensor slice(const Tensor& source, const Box& box) {
  Box cells = box_of_cells(source.impl(), box);
  if (box.size == source.shape()) return source;
  if (std::optional<Tensor> part = source.impl().part(cells)) return *part;
  return make_tensor<SliceTensor>(source, box.size, std::move(cells));
}

Tensor slice_along(const Tensor& source, std::size_t axis, std::int64_t start, std::int64_t count,
                   std::int64_t step) {
  Box box = whole(source.shape());
  if (step == 1 || count <= 1) {
    box.start[axis] = start;
    box.size[axis] = count;
    return slice(source, box);
  }
  if (std::optional<Tensor> plain = source.impl().stepped(axis, {start, step, count}))
    return *plain;
  // Take one index of each group of `step`. The last group is padded if it is short.
  const std::int64_t offset = std::min(start, step - 1);
  const std::int64_t first = start - offset;
  Shape shape = box.size;
  shape[axis] = count * step;
  const Tensor all = resize(
      slice_along(source, axis, first, std::min(shape[axis], box.size[axis] - first)), shape);
  box.size[axis] = shape[axis] = count;
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, step);
  return reshape(slice_along(reshape(all, shape), axis + 1, offset, 1), box.size);
}

}  // namespace tensorgraft
