#pragma once

#include <vector>

#include "tensorgraft/tensor.h"

namespace tensorgraft {

/// The weighted mean of tensors of one shape, all floating or all complex, in the dtype of the
/// last. It is summed in a wider type.
Tensor blend(std::vector<Tensor> sources, std::vector<double> weights);

}  // namespace tensorgraft
