#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "tensorgraft/dtype.h"

// Prints numbers, as one string for each element.

namespace tensorgraft::show {

/// As NumPy prints them within an array: all in one notation and of one width.
std::vector<std::string> aligned_words(DType dtype, Bytes cells);

/// Exact, as JSON. A complex number is an array of two.
std::vector<std::string> json_words(DType dtype, Bytes cells);

}  // namespace tensorgraft::show
