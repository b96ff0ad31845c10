#include "kernels/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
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

/// Empty when a value is not finite. The sum shows that, so the vector code need not test for it.
std::optional<Summary> summary_of_floats(const std::byte* floats, std::size_t count) {
  const LaneSums lanes = vector_kernels().front().sums(floats, count);
  const double sum = std::accumulate(lanes.sums.begin(), lanes.sums.end(), 0.0);
  if (!std::isfinite(sum)) return std::nullopt;
  const double squares = std::accumulate(lanes.squares.begin(), lanes.squares.end(), 0.0);
  const double shift = sum / static_cast<double>(count);
  // Whether a path finds -0 or 0 depends on its register width. Adding 0 makes both 0.
  return Summary{.zeros = lanes.zeros,
                 .finite = count,
                 .min = lanes.min + 0.0,
                 .max = lanes.max + 0.0,
                 .mean = static_cast<long double>(load<float>(floats)) + shift,
                 .squares = std::max(0.0, squares - (sum * shift))};
}

/// Empty unless the count is a multiple of the lanes and float32 holds every value of the dtype.
std::optional<Summary> vector_summary(DType dtype, Bytes values) {
  const std::size_t count = values.size() / info(dtype).cell_bytes;
  if (count == 0 || count % LaneSums::lanes != 0) return std::nullopt;
  if (dtype == DType::float32) return summary_of_floats(values.data(), count);
  if (info(dtype).cell_bytes > 2) return std::nullopt;
  std::array<float, batch_elements> floats;
  widen(dtype, values, floats.data());
  return summary_of_floats(std::as_bytes(std::span(floats)).data(), count);
}

}  // namespace

Summary Summary::of(DType dtype, Bytes values) {
  if (const std::optional<Summary> summary = vector_summary(dtype, values)) return *summary;
  return plain_summary(Reals(dtype, values));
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
