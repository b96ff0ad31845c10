#pragma once

#include "engine/extent.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::onnx {

/// The dense form of a sparse tensor. `indices` are of int64, in rising order: one for each value
/// if `is_flat`, and otherwise one for each axis of each.
Tensor dense_tensor(DType dtype, const Shape& shape, Extent values, Extent indices, bool is_flat);

}  // namespace tensorgraft::onnx
