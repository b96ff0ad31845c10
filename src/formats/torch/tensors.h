#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/torch/archive.h"
#include "tensor/index_memory.h"

// From the rebuild calls in a pickle to lazy tensors.

namespace tensorgraft::torch {

/// The call that rebuilds a tensor, less the wrappers around it.
struct RebuildCall {
  /// Empty when the value is no torch tensor.
  static std::optional<RebuildCall> of(pickle::Value value);

  /// Such as "_rebuild_tensor_v2".
  std::string_view function;
  pickle::Value arguments;
  bool is_parameter = false;
  bool requires_grad = false;
  /// None for a plain tensor.
  pickle::Value subclass;
  pickle::Value attributes;
};

struct FoundTensor {
  Tensor tensor;
  /// Equal for two values that are one tensor. Empty when it cannot be shared.
  std::string identity;
};

/// The tensor that a value stands for, if it is a torch tensor or a numeric NumPy array.
/// A storage that has no name yet takes `name`, for errors.
std::optional<FoundTensor> find_tensor(const Archive& archive, pickle::Value value,
                                       const SharedText& name);
/// The same, for a walk that finds very many.
std::optional<FoundTensor> find_tensor(const Archive& archive, pickle::Value value,
                                       const SharedText& name, IndexMemory& memory);

/// A tuple, a list or a torch.Size.
Shape shape_in(pickle::Value sizes);
pickle::Value tuple_of(pickle::Document& document, const Shape& shape);

}  // namespace tensorgraft::torch
