#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "tensorgraft/dtype.h"

// The values of any numeric dtype as plain C++ numbers.

namespace tensorgraft {

/// The most elements that a numeric kernel takes in one call, so that a batch fits in the L1 cache.
inline constexpr std::size_t batch_elements = 2048;

/// Booleans, integers and floats.
bool is_real(DType dtype);
inline bool is_floating(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
inline bool is_complex(DType dtype) { return info(dtype).kind == DTypeKind::complex; }
inline bool is_numeric(DType dtype) { return is_real(dtype) || is_complex(dtype); }

/// The dtype of the real and imaginary parts of a complex dtype. Any other dtype is unchanged.
DType part_of(DType dtype);

/// Converts the values of a real dtype, or the real and imaginary parts of a complex one. `Number`
/// is float, double or long double. Only long double holds every 64-bit integer.
template <typename Number>
void widen(DType dtype, Bytes values, Number* out);

/// Whether a dtype is one of int8 to int64, or of uint8 to uint64.
bool is_plain_integer(DType dtype);

/// Writes numbers in a plain integer dtype. Returns how many lose a fraction, or are too large and
/// become 0.
std::uint64_t narrow_to_integers(std::span<const double> values, DType dtype, std::byte* out);

}  // namespace tensorgraft
