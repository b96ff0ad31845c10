#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

// NumPy's names for dtypes, and the header of a .npy file.

namespace tensorgraft::numpy {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct Descr {
  DType dtype;
  bool big_endian;
};

/// Parses "<f4" or "f4". Empty for dtypes that are not numeric: text, dates, records, objects.
std::optional<Descr> parse_descr(std::string_view descr);
/// The type code, such as "f4". Empty for a dtype that .npy cannot name, such as bfloat16.
std::optional<std::string_view> type_code_of(DType dtype);

struct Header {
  /// The text of a simple descr, or "records".
  std::string descr;
  bool fortran_order;
  Shape shape;
};

/// Where the data starts, from the first 12 bytes of a .npy file.
std::uint64_t header_size(std::string_view head);
/// `bytes` is everything before the data: the first header_size() bytes of the file.
Header parse_header(std::string_view bytes);

/// The header for little-endian, C-order data. The dtype must have a type code.
std::string npy_header(DType dtype, const Shape& shape);
/// The same for any descr, such as "|S12".
std::string npy_header(std::string_view descr, const Shape& shape);

/// The strides, in cells, of an array whose first axis varies fastest.
Shape fortran_strides(DType dtype, const Shape& shape);

}  // namespace tensorgraft::numpy
