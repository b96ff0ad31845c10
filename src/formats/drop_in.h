#pragma once

#include <string>
#include <utility>

#include "tensorgraft/dtype.h"

// What the drop-ins for TensorFlow's functions need to know of its format.

namespace tensorgraft {

/// The value in TensorFlow's DataType, or 0 when it has no such dtype.
int tensorflow_dtype_number(DType dtype);

/// The latest checkpoint as a `checkpoint` state file states it, and as it is found.
std::pair<std::string, std::string> latest_in_state_file(const std::string& path);

}  // namespace tensorgraft
