#pragma once

#include <optional>
#include <string_view>

#include "codec/pickle.h"
#include "tensorgraft/dtype.h"

namespace tensorgraft::torch {

/// Whether torch has the dtype.
bool has_dtype(DType dtype);
/// Whether the dtype is one like `qint8`, whose tensors come with a scale and a zero point.
inline bool is_quantized_dtype(DType dtype) { return name_of(dtype).starts_with('q'); }

/// The typed storage class, such as "FloatStorage". Newer dtypes have none, and are stored untyped.
std::optional<std::string_view> storage_class_of(DType dtype);

/// uint8 for an untyped storage. Throws unimplemented for a name that it does not know.
DType dtype_of_storage_class(pickle::Value storage_class);
/// DType::unknown for a name that it does not know.
DType dtype_of_global(pickle::Value dtype);

}  // namespace tensorgraft::torch
