#include "kernels/distance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <optional>

#include "kernels/cast.h"
#include "kernels/vector.h"

namespace tensorgraft {
namespace {

/// `Number` is `Real` or std::complex<Real>.
template <typename Real, typename Number = Real>
Distance measure(DType a_dtype, Bytes a_bytes, DType b_dtype, Bytes b_bytes, double atol,
                 double rtol) {
  std::array<Number, batch_elements> a;
  std::array<Number, batch_elements> b;
  widen(a_dtype, a_bytes, reinterpret_cast<Real*>(a.data()));
  widen(b_dtype, b_bytes, reinterpret_cast<Real*>(b.data()));
  const auto is_nan = [](Number x) { return std::isunordered(std::real(x), std::imag(x)); };
  std::uint64_t differing = 0;
  Real largest = 0;
  Real difference_squares = 0;
  Real reference_squares = 0;
  const std::size_t count = a_bytes.size() / info(a_dtype).cell_bytes;
  for (std::size_t i = 0; i < count; ++i) {
    const Real size = std::abs(b[i]);
    const Real gap = std::abs(a[i] - b[i]);
    if (std::isfinite(size)) reference_squares += size * size;
    if (std::isfinite(gap)) {
      differing += gap > atol + (rtol * size) ? 1 : 0;
      largest = std::max(largest, gap);
      difference_squares += gap * gap;
    } else if (a[i] != b[i] && !(is_nan(a[i]) && is_nan(b[i]))) {
      ++differing;
      largest = difference_squares = std::numeric_limits<Real>::infinity();
    }
  }
  return {differing, static_cast<double>(largest), difference_squares, reference_squares};
}

/// For one floating dtype. Empty when the sums show that a value is not finite, or that a square is
/// out of a double's range.
std::optional<Distance> measure_floats(DType dtype, const void* a, const void* b, std::size_t count,
                                       Tolerance tolerance) {
  const auto* references = static_cast<const std::byte*>(b);
  const GapSums sums = vector_kernels().front().sum_gaps(dtype, static_cast<const std::byte*>(a),
                                                         references, count, tolerance);
  if (!std::isfinite(sums.gap_squares + sums.reference_squares) ||
      (sums.largest > 0 && sums.largest < least_safe_to_square) ||
      (std::sqrt(sums.reference_squares) < least_safe_to_square &&
       count_zeros(dtype, references, count) < count))
    return std::nullopt;
  return Distance{sums.differing, sums.largest, sums.gap_squares, sums.reference_squares};
}

/// Also empty unless the count is a multiple of the lanes, and doubles hold both dtypes.
std::optional<Distance> measure_in_vectors(DType a_dtype, Bytes a, DType b_dtype, Bytes b,
                                           Tolerance tolerance) {
  const auto fits_doubles = [](DType dtype) {
    return is_floating(dtype) || (is_real(dtype) && info(dtype).cell_bytes < 8);
  };
  const std::size_t count = a.size() / info(a_dtype).cell_bytes;
  if (count == 0 || count % sum_lanes != 0 || !fits_doubles(a_dtype) || !fits_doubles(b_dtype))
    return std::nullopt;
  if (a_dtype == b_dtype && is_floating(a_dtype))
    return measure_floats(a_dtype, a.data(), b.data(), count, tolerance);
  alignas(64) std::array<double, batch_elements> wide_a;
  alignas(64) std::array<double, batch_elements> wide_b;
  widen(a_dtype, a, wide_a.data());
  widen(b_dtype, b, wide_b.data());
  return measure_floats(DType::float64, wide_a.data(), wide_b.data(), count, tolerance);
}

}  // namespace

Distance Distance::of(DType a_dtype, Bytes a, DType b_dtype, Bytes b, double atol, double rtol) {
  if (const auto distance = measure_in_vectors(a_dtype, a, b_dtype, b, {atol, rtol}))
    return *distance;
  if (is_complex(a_dtype)) {
    return measure<long double, std::complex<long double>>(a_dtype, a, b_dtype, b, atol, rtol);
  }
  // A double can hold neither every 64-bit integer nor the square of every double.
  const bool wide = info(a_dtype).cell_bytes == 8 || info(b_dtype).cell_bytes == 8;
  return (wide ? measure<long double> : measure<double>)(a_dtype, a, b_dtype, b, atol, rtol);
}

Distance& Distance::operator+=(const Distance& other) {
  differing += other.differing;
  largest = std::max(largest, other.largest);
  difference_squares += other.difference_squares;
  reference_squares += other.reference_squares;
  return *this;
}

double Distance::relative() const {
  if (difference_squares == 0) return 0;
  return static_cast<double>(std::sqrt(difference_squares / reference_squares));
}

}  // namespace tensorgraft
