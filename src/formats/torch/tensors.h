#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/torch/archive.h"
#include "tensor/impl.h"

// From the recipes in a pickle to lazy tensors.

namespace tensorgraft::torch {

/// A tensor's recipe, less the wrappers around it.
struct Recipe {
  /// Empty when the value is no torch tensor.
  static std::optional<Recipe> of(pickle::Value value);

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
                                       std::string_view name);

/// A tuple, a list or a torch.Size.
Shape shape_in(pickle::Value sizes);

/// A quantized tensor reads as its integers. The parameters that give them meaning travel with it.
class QuantizedTensor final : public DerivedTensor {
 public:
  struct Parameters {
    /// Such as "per_tensor_affine".
    std::string scheme = "per_tensor_affine";
    double scale = 1;
    std::int64_t zero_point = 0;
    /// Per channel: the scales and the zero points, along `axis`.
    std::vector<Tensor> channels{};
    std::int64_t axis = 0;
  };

  QuantizedTensor(const Tensor& integers, Parameters parameters)
      : DerivedTensor(integers.dtype(), integers.shape(), integers),
        parameters_(std::move(parameters)) {}

  const Parameters& parameters() const { return parameters_; }

  bool has_scales() const override { return true; }
  const Extent* run() const override { return source().run(); }
  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read(box, out, worker);
  }

 private:
  Parameters parameters_;
};

}  // namespace tensorgraft::torch
