#pragma once

#include <vector>

#include "tensorgraft/tensor.h"

// A quantized tensor reads as its stored integers. These functions see its parameters.

namespace tensorgraft {

/// The tensors of its scales and zero points, if it is quantized per channel. Otherwise empty.
std::vector<Tensor> channels_of(const Tensor& tensor);

/// Whether both tensors have the same quantization parameters. True when neither is quantized.
bool same_quantization(const Tensor& a, const Tensor& b, const JobOptions& job);

}  // namespace tensorgraft
