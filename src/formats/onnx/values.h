#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/onnx/model.h"
#include "io/path.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::onnx {

/// Finds the bytes of a model's tensors, in its own file or in those that it names.
class ValueStore {
 public:
  ValueStore(Path model, SourcePtr file) : path_(std::move(model)), file_(std::move(file)) {}

  /// Empty for strings.
  std::optional<Tensor> tensor_of(const Value& value);
  /// The bytes of an external tensor. Throws for a file outside the model's folder.
  SourceRange external_range(const TensorMessage& tensor);

 private:
  Extent extent_of(const TensorMessage& tensor, const std::string& name);
  Tensor dense_of(const Value& value, DType dtype);
  const SourcePtr& open(const std::string& location);

  Path path_;
  SourcePtr file_;
  std::map<std::string, SourcePtr> external_;
};

/// A tensor's bytes as ONNX stores them, which for 4-bit values is two to a byte.
Tensor as_stored(const Tensor& tensor);

}  // namespace tensorgraft::onnx
