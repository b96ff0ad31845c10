#pragma once

#include <cstdint>

#include "tensorgraft/dtype.h"

namespace tensorgraft {

/// The layout of a binary floating type: a sign, an exponent and a mantissa.
struct FloatFormat {
  enum class Specials : std::uint8_t {
    ieee,           ///< The top exponent holds Inf and NaN.
    nan_all_ones,   ///< No Inf; NaN has every bit set.
    nan_minus_zero  ///< No Inf; NaN takes the place of -0.
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  bool has_infinity() const { return specials == Specials::ieee; }
  bool has_minus_zero() const { return specials != Specials::nan_minus_zero; }

  std::uint64_t sign_bit() const { return std::uint64_t{1} << (exponent_bits + mantissa_bits); }
  std::uint64_t hidden_bit() const { return std::uint64_t{1} << mantissa_bits; }

  /// The smallest magnitude that is not a finite number, which is what an overflow becomes.
  std::uint64_t first_special() const {
    if (has_infinity()) return sign_bit() - hidden_bit();
    return has_minus_zero() ? sign_bit() - 1 : sign_bit();
  }

  /// The NaN that a cast gives, without its sign.
  std::uint64_t nan() const { return first_special() | (has_infinity() ? hidden_bit() / 2 : 0); }
};

/// Throws an internal error for a dtype that is not floating.
FloatFormat format_of(DType dtype);

}  // namespace tensorgraft
