#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// The cells of its source, under another dtype and shape.
class RespelledTensor final : public DerivedTensor {
 public:
  using DerivedTensor::DerivedTensor;

  const Extent* run() const override { return source().run(); }
  std::optional<Placement> placement() const override { return source().placement(); }
  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read(box, out, worker);
  }
};

}  // namespace

Tensor respelled(const Tensor& source, DType dtype) {
  const bool to_pairs = source.dtype() == DType::float4_e2m1fn && dtype == DType::float4_e2m1fn_x2;
  const bool to_values = source.dtype() == DType::float4_e2m1fn_x2 && dtype == DType::float4_e2m1fn;
  if (!to_pairs && !to_values) return source;
  Shape shape = source.shape();
  if (shape.empty() || (to_pairs && shape.back() % 2 != 0)) return source;
  shape.back() = to_pairs ? shape.back() / 2 : shape.back() * 2;
  return make_tensor<RespelledTensor>(dtype, std::move(shape), source);
}

}  // namespace tensorgraft
