#pragma once

#include <optional>
#include <string>

#include "codec/pickle.h"
#include "tensorgraft/tensor.h"

// NumPy arrays inside a pickle. Their bytes are in the pickle too, and so in memory.

namespace tensorgraft::torch {

/// Empty unless the value is a numeric array.
std::optional<Tensor> array_in(pickle::Value value);

/// The rebuild call for an array of C-order `bytes`. NumPy must have the dtype.
pickle::Value pickled_array(pickle::Document& document, DType dtype, const Shape& shape,
                            std::string_view bytes);

}  // namespace tensorgraft::torch
