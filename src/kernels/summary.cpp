#include "kernels/summary.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/vector.h"

namespace tensorgraft {
namespace {

/// A batch of values as doubles, with each complex value replaced by its magnitude.
class Reals {
 public:
  Reals(DType dtype, Bytes values) : count_(values.size() / info(dtype).cell_bytes) {
    widen(dtype, values, numbers_.data());
    for (std::size_t i = 0; is_complex(dtype) && i < count_; ++i) {
      const double real = numbers_[2 * i];
      const double imaginary = numbers_[(2 * i) + 1];
      numbers_[i] = std::isunordered(real, imaginary) ? NAN : std::hypot(real, imaginary);
    }
  }

  const double* begin() const { return numbers_.data(); }
  const double* end() const { return begin() + count_; }

 private:
  std::array<double, 2 * batch_elements> numbers_;
  std::size_t count_;
};

Summary plain_summary(const Reals& values) {
  Summary summary;
  long double sum = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? summary.nan : summary.inf);
      continue;
    }
    ++summary.finite;
    summary.zeros += value == 0 ? 1 : 0;
    summary.min = std::min(summary.min, value);
    summary.max = std::max(summary.max, value);
    sum += value;
  }
  if (summary.finite == 0) return summary;
  summary.mean = summary.min == summary.max ? summary.min : sum / summary.finite;
  for (const double value : values) {
    if (std::isfinite(value)) summary.squares += (value - summary.mean) * (value - summary.mean);
  }
  return summary;
}

/// For a floating dtype. Empty unless the count is a multiple of the lanes, and the sums show that
/// all values are finite and that no square is out of a double's range.
std::optional<Summary> vector_summary(DType dtype, Bytes values) {
  const std::size_t count = values.size() / info(dtype).cell_bytes;
  if (count == 0 || count % sum_lanes != 0) return std::nullopt;
  const ValueSums sums = vector_kernels().front().sum_values(dtype, values.data(), count);
  if (!std::isfinite(sums.squares) ||
      (sums.max > sums.min && sums.max - sums.min < least_safe_to_square))
    return std::nullopt;
  const double shift = sums.sum / static_cast<double>(count);
  // Whether a path finds -0 or 0 depends on its register width. Adding 0 makes both 0.
  return Summary{.zeros = sums.zeros,
                 .finite = count,
                 .min = sums.min + 0.0,
                 .max = sums.max + 0.0,
                 .mean = static_cast<long double>(sums.first) + shift,
                 .squares = std::max(0.0, sums.squares - (sums.sum * shift))};
}

}  // namespace

Summary Summary::of(DType dtype, Bytes values) {
  if (is_floating(dtype)) {
    const std::optional<Summary> summary = vector_summary(dtype, values);
    return summary ? *summary : plain_summary(Reals(dtype, values));
  }
  const Reals reals(dtype, values);
  return of(DType::float64, std::as_bytes(std::span(reals.begin(), reals.end())));
}

Summary& Summary::operator+=(const Summary& other) {
  nan += other.nan;
  inf += other.inf;
  zeros += other.zeros;
  if (other.finite == 0) return *this;
  const long double distance = other.mean - mean;
  const long double share = static_cast<long double>(other.finite) / (finite + other.finite);
  squares += other.squares + (distance * distance * finite * share);
  mean += distance * share;
  finite += other.finite;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  return *this;
}

void Histogram::add(DType dtype, Bytes values, double min, double max) {
  // Halves, so that the widest range does not overflow.
  const double range = (max / 2) - (min / 2);
  for (const double value : Reals(dtype, values)) {
    if (!std::isfinite(value)) continue;
    const double share = range > 0 ? ((value / 2) - (min / 2)) / range : 0.5;
    ++counts[static_cast<int>(std::clamp<double>(share * bins, 0, bins - 1))];
  }
}

Histogram& Histogram::operator+=(const Histogram& other) {
  for (std::size_t bin = 0; bin < bins; ++bin) counts[bin] += other.counts[bin];
  return *this;
}

}  // namespace tensorgraft
