#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "codec/pickle.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::torch {

/// Makes the `.metadata` of a distributed checkpoint. Each `path` is a tuple in document(): the
/// keys and indices that lead to the name in the nested state dict.
class MetadataBuilder {
 public:
  struct Location {
    std::string_view file;
    std::uint64_t offset;
    std::uint64_t size;
  };

  pickle::Document& document() { return document_; }

  void add_tensor(std::string_view name, pickle::Value path, const Tensor& tensor);
  /// A chunk of the tensor that was added last.
  void add_chunk(const Box& box, const Location& location);
  void add_value(std::string_view name, pickle::Value path, const Location& location);

  /// `record` is empty, or from record_of().
  std::string finish(std::string_view record);

 private:
  using Attributes = std::initializer_list<std::pair<std::string_view, pickle::Value>>;

  /// One shared value for each text; with a module, a global.
  pickle::Value shared(std::string_view name, std::string_view module = {});
  pickle::Value size_of(const Shape& shape);
  pickle::Value instance(pickle::Value type, pickle::Value state);
  pickle::Value dataclass(std::string_view type, Attributes attributes);
  pickle::Value properties_of(DType dtype);
  void add_name(std::string_view name, pickle::Value path, pickle::Value description);
  void add_location(pickle::Value index, const Location& location);

  pickle::Document document_;
  std::map<std::pair<std::string, std::string_view>, pickle::Value> shared_;
  pickle::Value described_ = document_.node(pickle::Type::dict);
  pickle::Value paths_ = document_.node(pickle::Type::dict);
  pickle::Value locations_ = document_.node(pickle::Type::dict);
  pickle::Value last_name_;
  pickle::Value last_chunks_;
};

}  // namespace tensorgraft::torch
