#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

class QuantizedTensor final : public DerivedTensor {
 public:
  QuantizedTensor(const Tensor& integers, Quantization quantization)
      : DerivedTensor(integers.dtype(), integers.shape(), integers),
        quantization_(std::move(quantization)) {}

  const Quantization* quantization() const override { return &quantization_; }
  const Extent* run() const override { return source().run(); }
  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read(box, out, worker);
  }

 private:
  Quantization quantization_;
};

}  // namespace

Tensor quantized(const Tensor& integers, Quantization quantization) {
  return make_tensor<QuantizedTensor>(integers, std::move(quantization));
}

}  // namespace tensorgraft
