#pragma once

#include <vector>

#include "tensorgraft/tensor.h"

// A quantized tensor reads as its integers, but is more than those.

namespace tensorgraft {

/// The tensors that hold its scales and zero points, if it has them for each channel.
std::vector<Tensor> channels_of(const Tensor& tensor);

/// Whether equal integers mean the same in both. True when neither is quantized.
bool same_quantization(const Tensor& a, const Tensor& b, const JobOptions& job);

}  // namespace tensorgraft
