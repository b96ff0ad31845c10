#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tensor/expression/expression.h"

// Checking that the tensors of a quantized weight are what its family stores.

namespace tensorgraft::quantized_weights {

/// These throw data_loss. `what` names the tensor within its weight, as in "its scales".
void require_shape(const Tensor& tensor, const Shape& shape, std::string_view what);
void require_rank(const Tensor& tensor, std::size_t rank, std::string_view what);
void require_dtype(const Tensor& tensor, DType dtype, std::string_view what);
void require_floats(const Tensor& tensor, std::string_view what);

/// The one float of a tensor, without axes. Throws data_loss for any other tensor.
Expression single_value(const Tensor& tensor, std::string_view what);

/// Reads a few numbers now. Throws data_loss unless the tensor has `count`.
std::vector<double> read_numbers(const Tensor& tensor, std::int64_t count, std::string_view what);

}  // namespace tensorgraft::quantized_weights
