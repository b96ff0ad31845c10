#include "inspect/quantization.h"

#include <algorithm>

#include "formats/torch/tensors.h"
#include "tensor/stream.h"

namespace tensorgraft {
namespace {

const torch::QuantizedTensor::Parameters* parameters_of(const Tensor& tensor) {
  const auto* quantized = dynamic_cast<const torch::QuantizedTensor*>(&tensor.impl());
  return quantized != nullptr ? &quantized->parameters() : nullptr;
}

}  // namespace

std::vector<Tensor> channels_of(const Tensor& tensor) {
  const auto* parameters = parameters_of(tensor);
  return parameters != nullptr ? parameters->channels : std::vector<Tensor>();
}

bool same_quantization(const Tensor& a, const Tensor& b, const JobOptions& job) {
  const auto* first = parameters_of(a);
  const auto* second = parameters_of(b);
  if (first == nullptr || second == nullptr) return first == second;
  return first->scheme == second->scheme && first->scale == second->scale &&
         first->zero_point == second->zero_point && first->axis == second->axis &&
         std::ranges::equal(
             first->channels, second->channels,
             [&](const Tensor& x, const Tensor& y) { return same_values(x, y, job); });
}

}  // namespace tensorgraft
