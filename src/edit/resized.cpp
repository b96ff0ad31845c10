#include "edit/resized.h"

#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

class ResizedTensor final : public DerivedTensor {
 public:
  ResizedTensor(const Tensor& before, const Shape& shape)
      : DerivedTensor(before.dtype(), shape, resize(before, shape)), before_(before) {}

  const Tensor& before() const { return before_; }

  std::uint64_t bytes() const override { return source().bytes(); }
  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read(box, out, worker);
  }
  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    return source().strings(worker);
  }

 private:
  Tensor before_;
};

}  // namespace

Tensor resized_by_edit(const Tensor& source, const Shape& shape) {
  return shape == source.shape() ? source : make_tensor<ResizedTensor>(source, shape);
}

const Tensor* before_resize(const Tensor& tensor) {
  const auto* resized = dynamic_cast<const ResizedTensor*>(&tensor.impl());
  return resized != nullptr ? &resized->before() : nullptr;
}

}  // namespace tensorgraft
