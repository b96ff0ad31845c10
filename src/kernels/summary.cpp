#include "kernels/summary.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace tensorgraft {
namespace {

/// A batch as doubles.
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

#ifdef __x86_64__

/// Not inlined: taking a vector's address in its own function keeps it out of the registers there.
template <typename Lane, typename Vector>
[[gnu::target("avx2"), gnu::noinline]] auto lanes_of(Vector vector) {
  return load<std::array<Lane, sizeof(Vector) / sizeof(Lane)>>(&vector);
}

/// Sums in doubles, of the distances from the first value. Empty when a value is not finite, which
/// shows in the sum, so the loop need not look.
[[gnu::target("avx2")]] std::optional<Summary> summary_avx2(const float* values,
                                                            std::size_t count) {
  const double origin = load<float>(values);
  const __m256d origins = _mm256_set1_pd(origin);
  __m256 least = _mm256_loadu_ps(values);
  __m256 most = least;
  __m256i zeros = _mm256_setzero_si256();
  __m256d low_sum = _mm256_setzero_pd();
  __m256d high_sum = low_sum;
  __m256d low_squares = low_sum;
  __m256d high_squares = low_sum;
  for (const float* at = values; at < values + count; at += 8) {
    const __m256 group = _mm256_loadu_ps(at);
    least = _mm256_min_ps(least, group);
    most = _mm256_max_ps(most, group);
    zeros = _mm256_sub_epi32(
        zeros, _mm256_castps_si256(_mm256_cmp_ps(group, _mm256_setzero_ps(), _CMP_EQ_OQ)));
    const __m256d low = _mm256_cvtps_pd(_mm_loadu_ps(at)) - origins;
    const __m256d high = _mm256_cvtps_pd(_mm_loadu_ps(at + 4)) - origins;
    low_sum += low;
    high_sum += high;
    low_squares += low * low;
    high_squares += high * high;
  }
  const auto total = [](const auto& lanes) { return std::reduce(lanes.begin(), lanes.end()); };
  const double sum = total(lanes_of<double>(low_sum + high_sum));
  if (!std::isfinite(sum)) return std::nullopt;
  const double shift = sum / static_cast<double>(count);
  return Summary{.zeros = total(lanes_of<std::uint32_t>(zeros)),
                 .finite = count,
                 .min = std::ranges::min(lanes_of<float>(least)),
                 .max = std::ranges::max(lanes_of<float>(most)),
                 .mean = static_cast<long double>(origin) + shift,
                 .squares = std::max(
                     0.0, total(lanes_of<double>(low_squares + high_squares)) - (sum * shift))};
}

/// For whole groups of a dtype whose values are all floats.
std::optional<Summary> vector_summary(DType dtype, Bytes values) {
  const std::size_t count = values.size() / info(dtype).cell_bytes;
  if (count == 0 || count % 8 != 0 || !__builtin_cpu_supports("avx2")) return std::nullopt;
  if (dtype == DType::float32) {
    return summary_avx2(reinterpret_cast<const float*>(values.data()), count);
  }
  if (info(dtype).cell_bytes > 2) return std::nullopt;
  std::array<float, batch_elements> floats;
  widen(dtype, values, floats.data());
  return summary_avx2(floats.data(), count);
}

#else

std::optional<Summary> vector_summary(DType /*dtype*/, Bytes /*values*/) { return std::nullopt; }

#endif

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
