#pragma once

#include <optional>
#include <string>

#include "codec/pickle.h"
#include "tensorgraft/tensor.h"

// Arrays inside a pickle, as NumPy, JAX and joblib save them. Their bytes are in the pickle too.

namespace tensorgraft::torch {

/// Whether the value is an array of any dtype.
bool is_array(pickle::Value value);

/// Empty unless the value is a numeric array. `file` has the pickle's unread strings.
std::optional<Tensor> array_in(pickle::Value value, const SourcePtr& file);

/// The list of an array of objects, in C order, or the one object of an array without axes.
std::optional<pickle::Value> objects_in(pickle::Value value);

/// The rebuild call for an array of C-order `bytes`. NumPy must have the dtype.
pickle::Value pickled_array(pickle::Document& document, DType dtype, const Shape& shape,
                            std::string_view bytes);

}  // namespace tensorgraft::torch
