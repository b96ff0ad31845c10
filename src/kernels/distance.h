#pragma once

#include <cstdint>

#include "kernels/numbers.h"

namespace tensorgraft {

/// How far values `a` are from values `b`. NaN equals NaN, and is infinitely far from all else.
struct Distance {
  /// `a` and `b` hold the same number of values, at most batch_elements, all real or all complex.
  /// A pair differs when |a - b| > atol + rtol * |b|.
  static Distance of(DType a_dtype, Bytes a, DType b_dtype, Bytes b, double atol, double rtol);

  Distance& operator+=(const Distance& other);

  /// ||a - b|| / ||b||
  double relative() const;

  std::uint64_t differing = 0;
  double largest = 0;
  long double difference_squares = 0;
  /// The sum of the squares of the finite values of `b`.
  long double reference_squares = 0;
};

}  // namespace tensorgraft
