#include "tensor/quantization.h"

#include <algorithm>

#include "tensor/kinds.h"
#include "tensor/stream.h"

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

std::vector<Tensor> channels_of(const Tensor& tensor) {
  const Quantization* parameters = tensor.impl().quantization();
  return parameters != nullptr ? parameters->channels : std::vector<Tensor>();
}

bool same_quantization(const Tensor& a, const Tensor& b, const JobOptions& job) {
  const Quantization* first = a.impl().quantization();
  const Quantization* second = b.impl().quantization();
  if (first == nullptr || second == nullptr) return first == second;
  return first->scheme == second->scheme && first->scale == second->scale &&
         first->zero_point == second->zero_point && first->axis == second->axis &&
         std::ranges::equal(
             first->channels, second->channels,
             [&](const Tensor& x, const Tensor& y) { return same_values(x, y, job); });
}

}  // namespace tensorgraft
