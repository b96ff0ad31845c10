#pragma once

#include "tensorgraft/tensor.h"

// The edit `resize` leaves a trace, so that a graft can tell padding from trained values.

namespace tensorgraft {

/// resize() with zeros.
Tensor resized_by_edit(const Tensor& source, const Shape& shape);

/// The source, if `tensor` is a result of resized_by_edit(); or null.
const Tensor* before_resize(const Tensor& tensor);

}  // namespace tensorgraft
