#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/errors.h"
#include "kernels/cast.h"

namespace tensorgraft {
namespace {

enum class Specials : std::uint8_t {
  ieee,           ///< The top exponent holds Inf and NaN.
  nan_all_ones,   ///< No Inf; NaN has every bit set.
  nan_minus_zero  ///< No Inf; NaN takes the place of -0.
};

/// A binary floating type no wider than double. Every cast decodes to a double and encodes from it.
/// Widening to double is exact, so a cast rounds only once.
class FloatFormat {
 public:
  FloatFormat(int exponent_bits, int mantissa_bits, int bias, Specials specials)
      : mantissa_bits_(mantissa_bits),
        bias_(bias),
        specials_(specials),
        sign_(std::uint64_t{1} << (exponent_bits + mantissa_bits)),
        hidden_bit_(std::uint64_t{1} << mantissa_bits) {}

  double decode(std::uint64_t bits) const {
    const std::uint64_t magnitude = bits & (sign_ - 1);
    double value = std::numeric_limits<double>::quiet_NaN();
    if (specials_ == Specials::ieee && magnitude == first_special()) {
      value = std::numeric_limits<double>::infinity();
    } else if (magnitude < first_special() && bits != nan(sign_)) {
      const int exponent = static_cast<int>(magnitude >> mantissa_bits_);
      const std::uint64_t digits = (magnitude & (hidden_bit_ - 1)) | (exponent ? hidden_bit_ : 0);
      value =
          std::ldexp(static_cast<double>(digits), std::max(exponent, 1) - bias_ - mantissa_bits_);
    }
    return (bits & sign_) != 0 ? -value : value;
  }

  std::uint64_t encode(double value, std::uint64_t& overflows) const {
    const std::uint64_t sign = std::signbit(value) ? sign_ : 0;
    if (std::isnan(value)) return nan(sign);
    if (std::isinf(value) && specials_ == Specials::ieee) return sign | first_special();
    const std::uint64_t magnitude = rounded(std::fabs(value));
    if (magnitude >= first_special()) {
      ++overflows;
      return specials_ == Specials::ieee ? sign | first_special() : nan(sign);
    }
    return magnitude == 0 && specials_ == Specials::nan_minus_zero ? 0 : sign | magnitude;
  }

 private:
  /// The smallest magnitude that is not a finite number.
  std::uint64_t first_special() const {
    if (specials_ == Specials::ieee) return sign_ - hidden_bit_;
    return specials_ == Specials::nan_all_ones ? sign_ - 1 : sign_;
  }

  std::uint64_t nan(std::uint64_t sign) const {
    return sign | first_special() | (specials_ == Specials::ieee ? hidden_bit_ / 2 : 0);
  }

  /// The bits of the magnitude nearest to `value`, as if the exponent had no upper limit.
  std::uint64_t rounded(double value) const {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    if (mantissa_bits_ == 52) return bits;
    const int exponent = static_cast<int>(bits >> 52) - 1023 + bias_;
    const int dropped = 52 - mantissa_bits_ + std::max(1 - exponent, 0);
    if (dropped > 53) return 0;
    constexpr std::uint64_t one = std::uint64_t{1} << 52;
    const std::uint64_t digits = (bits & (one - 1)) | one;
    const std::uint64_t just_under_half = (std::uint64_t{1} << (dropped - 1)) - 1;
    const std::uint64_t kept = (digits + just_under_half + (digits >> dropped & 1)) >> dropped;
    // The hidden bit and any carry from rounding overflow into the exponent field, as intended.
    return (static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << mantissa_bits_) + kept;
  }

  int mantissa_bits_;
  int bias_;
  Specials specials_;
  std::uint64_t sign_;
  std::uint64_t hidden_bit_;
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::float64: return {11, 52, 1023, Specials::ieee};
    case DType::float32: return {8, 23, 127, Specials::ieee};
    case DType::bfloat16: return {8, 7, 127, Specials::ieee};
    case DType::float16: return {5, 10, 15, Specials::ieee};
    case DType::float8_e5m2: return {5, 2, 15, Specials::ieee};
    case DType::float8_e4m3fn: return {4, 3, 7, Specials::nan_all_ones};
    case DType::float8_e4m3fnuz: return {4, 3, 8, Specials::nan_minus_zero};
    case DType::float8_e4m3b11fnuz: return {4, 3, 11, Specials::nan_minus_zero};
    case DType::float8_e5m2fnuz: return {5, 2, 16, Specials::nan_minus_zero};
    default: throw internal_error("{} is not a floating type", name_of(dtype));
  }
}

}  // namespace

std::uint64_t cast_floats_reference(DType from, const std::byte* in, DType to, std::byte* out,
                                    std::size_t count) {
  const FloatFormat source = format_of(from);
  const FloatFormat target = format_of(to);
  const std::size_t in_width = info(from).cell_bytes;
  const std::size_t out_width = info(to).cell_bytes;
  std::uint64_t overflows = 0;
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, in + (i * in_width), in_width);
    bits = target.encode(source.decode(bits), overflows);
    std::memcpy(out + (i * out_width), &bits, out_width);
  }
  return overflows;
}

}  // namespace tensorgraft
