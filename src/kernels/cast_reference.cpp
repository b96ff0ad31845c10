// Every cast decodes to a double and encodes from it. Widening to double is exact, so a cast rounds
// only once.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/cast.h"
#include "kernels/float_format.h"

namespace tensorgraft {
namespace {

double decode_float(const FloatFormat& format, std::uint64_t bits) {
  const std::uint64_t magnitude = bits & (format.sign_bit() - 1);
  double value = std::numeric_limits<double>::quiet_NaN();
  if (format.has_infinity() && magnitude == format.first_special()) {
    value = std::numeric_limits<double>::infinity();
  } else if (magnitude < format.first_special() && bits != (format.sign_bit() | format.nan())) {
    const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
    const std::uint64_t digits =
        (magnitude & (format.hidden_bit() - 1)) | (exponent ? format.hidden_bit() : 0);
    value = std::ldexp(static_cast<double>(digits),
                       std::max(exponent, 1) - format.bias - format.mantissa_bits);
  }
  return (bits & format.sign_bit()) != 0 ? -value : value;
}

/// The bits of the magnitude nearest to `value`, as if the exponent had no upper limit.
std::uint64_t nearest_magnitude(const FloatFormat& format, double value) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  if (format.mantissa_bits == 52) return bits;
  const int exponent = static_cast<int>(bits >> 52) - 1023 + format.bias;
  const int dropped = 52 - format.mantissa_bits + std::max(1 - exponent, 0);
  if (dropped > 53) return 0;
  constexpr std::uint64_t one = std::uint64_t{1} << 52;
  const std::uint64_t digits = (bits & (one - 1)) | one;
  const std::uint64_t just_under_half = (std::uint64_t{1} << (dropped - 1)) - 1;
  const std::uint64_t kept = (digits + just_under_half + (digits >> dropped & 1)) >> dropped;
  // The hidden bit and any carry from rounding overflow into the exponent field, as intended.
  return (static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << format.mantissa_bits) + kept;
}

std::uint64_t encode_float(const FloatFormat& format, double value, std::uint64_t& overflows) {
  const std::uint64_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return sign | format.nan();
  if (std::isinf(value) && format.has_infinity()) return sign | format.first_special();
  const std::uint64_t magnitude = nearest_magnitude(format, std::fabs(value));
  if (magnitude >= format.first_special()) {
    ++overflows;
    return sign | format.first_special();
  }
  return magnitude == 0 && !format.has_minus_zero() ? 0 : sign | magnitude;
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
    bits = encode_float(target, decode_float(source, bits), overflows);
    std::memcpy(out + (i * out_width), &bits, out_width);
  }
  return overflows;
}

}  // namespace tensorgraft
