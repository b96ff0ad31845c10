#include "engine/engine.h"
#include "tensor/expression/term.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

class CachedTensor final : public DerivedTensor {
 public:
  explicit CachedTensor(const Tensor& source) : DerivedTensor(source.dtype(), source) {}

  Access access() const override {
    return bytes() <= usually_cached_bytes ? Access() : source().access();
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::shared_ptr<const std::byte> values = worker.cache().get(
        {this, 0}, bytes(),
        [&](std::byte* all) { read_dense(source(), whole(shape()), all, worker); });
    if (!values) return source().read(box, out, worker);
    copy_box(values.get(), dense_strides(shape(), cell_bytes()), box, out, cell_bytes());
  }
};

}  // namespace

Tensor cached(const Tensor& source) { return make_tensor<CachedTensor>(source); }

}  // namespace tensorgraft
