#pragma once

#include <cstdint>

// Field numbers of the messages in onnx.proto, under their names there.

namespace tensorgraft::onnx {

namespace model_field {
enum : std::uint8_t {
  ir_version = 1,
  producer_name = 2,
  model_version = 5,
  doc_string = 6,
  graph = 7,
  opset_import = 8,
  functions = 25
};
}  // namespace model_field

namespace function_field {
enum : std::uint8_t { node = 7 };
}  // namespace function_field

namespace graph_field {
enum : std::uint8_t { node = 1, initializer = 5, value_info = 13, sparse_initializer = 15 };
}  // namespace graph_field

namespace node_field {
enum : std::uint8_t { input = 1, output, name, op_type, attribute, metadata_props = 9 };
}  // namespace node_field

namespace attribute_field {
enum : std::uint8_t {
  name = 1,
  t = 5,
  g = 6,
  tensors = 10,
  graphs = 11,
  sparse_tensor = 22,
  sparse_tensors = 23
};
}  // namespace attribute_field

namespace value_info_field {
enum : std::uint8_t { name = 1, metadata_props = 4 };
}  // namespace value_info_field

namespace tensor_field {
enum : std::uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  string_data = 6,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14
};
}  // namespace tensor_field

namespace sparse_field {
enum : std::uint8_t { values = 1, indices, dims };
}  // namespace sparse_field

/// StringStringEntryProto.
namespace pair_field {
enum : std::uint8_t { key = 1, value };
}  // namespace pair_field

/// The `data_location` of a tensor whose values lie in another file.
inline constexpr std::uint64_t external_location = 1;

}  // namespace tensorgraft::onnx
