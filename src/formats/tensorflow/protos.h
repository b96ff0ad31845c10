#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/protobuf_stream.h"
#include "tensorgraft/checkpoint.h"

// The messages that V1, V2 and graphs share.

namespace tensorgraft::tensorflow {

/// From a DataType value; a graph's reference types count as their base. A newer one is unknown.
DType dtype_from_number(std::int64_t number);
std::optional<int> number_of(DType dtype);

/// Where a TensorProto lists the values of a dtype. A complex number is two values. Throws
/// unimplemented for a dtype that has no such field.
protobuf::NumberField value_field(DType dtype);

/// TensorShapeProto.
Shape parse_shape(std::string_view message);
std::string encode_shape(const Shape& shape);

/// TensorSliceProto. Throws data_loss unless it lies within `shape`.
Partition parse_slice(std::string_view message, const Shape& shape);
std::string encode_slice(const Partition& partition);

/// The table key under which a slice is stored. It starts with a NUL, so it sorts before names.
std::string slice_key(std::string_view name, const Partition& partition);

/// Whether the op of a NodeDef is that of a variable.
inline bool is_variable_op(std::string_view op) {
  return op == "VariableV2" || op == "Variable" || op == "VarHandleOp";
}

/// VersionDef. Throws unimplemented when it asks for a newer reader.
void check_version(std::string_view message);

}  // namespace tensorgraft::tensorflow
