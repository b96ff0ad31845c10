#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "kernels/numbers.h"

// Statistics of at most batch_elements values at a time. Complex numbers count by their magnitude.

namespace tensorgraft {

struct Summary {
  static Summary of(DType dtype, Bytes values);

  /// Merges means and deviations rather than raw sums, which would cancel under a large mean.
  Summary& operator+=(const Summary& other);

  std::uint64_t nan = 0;
  std::uint64_t inf = 0;
  std::uint64_t zeros = 0;
  /// The number of finite values. The fields below describe only those.
  std::uint64_t finite = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  long double mean = 0;
  /// The sum of the squared distances from the mean.
  long double squares = 0;
};

/// Counts of the finite values in equal bins.
struct Histogram {
  static constexpr std::size_t bins = 32;

  /// The bins span `min` to `max`.
  void add(DType dtype, Bytes values, double min, double max);
  Histogram& operator+=(const Histogram& other);

  std::array<std::uint64_t, bins> counts{};
};

}  // namespace tensorgraft
