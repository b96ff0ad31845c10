#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/arithmetic.h"
#include "tensorgraft/dtype.h"

// The kernels that have a path for each instruction set. All paths give the same bits.

namespace tensorgraft {

/// Value `i` adds to lane `i % sum_lanes` of a sum however wide the registers are, and the lanes
/// are then added in order, so that every path rounds alike.
inline constexpr std::size_t sum_lanes = 16;

/// The squares of doubles below this may lose digits.
inline constexpr double least_safe_to_square = 0x1p-480;

/// Only the sums are specified when a value is not finite. They are not finite then either.
struct ValueSums {
  double first;
  /// The sums of the differences from the first value, and of their squares.
  double sum;
  double squares;
  double min;
  double max;
  std::uint64_t zeros;

  bool operator==(const ValueSums&) const = default;
};

/// The same holds for the gaps between values `a` and reference values `b`.
struct GapSums {
  double gap_squares;
  double reference_squares;
  double largest;
  /// How many gaps are beyond the tolerance.
  std::uint64_t differing;

  bool operator==(const GapSums&) const = default;
};

/// A pair differs when |a - b| > absolute + relative * |b|.
struct Tolerance {
  double absolute;
  double relative;
};

/// The dtypes are floating, and the values need no alignment.
struct VectorKernels {
  std::string_view name;
  /// As cast_floats().
  std::uint64_t (*cast)(DType from, const std::byte* in, DType to, std::byte* out,
                        std::size_t count);
  // For these two, `count` is a multiple of sum_lanes, and not 0.
  ValueSums (*sum_values)(DType dtype, const std::byte* values, std::size_t count);
  GapSums (*sum_gaps)(DType dtype, const std::byte* a, const std::byte* b, std::size_t count,
                      Tolerance tolerance);
  ArithmeticKernels<float> floats;
  ArithmeticKernels<double> doubles;
};

/// The paths that this processor can run, fastest first. Never empty.
std::span<const VectorKernels> vector_kernels();

VectorKernels baseline_kernels();
/// These two exist only on x86-64.
VectorKernels avx2_kernels();
VectorKernels avx512_kernels();

}  // namespace tensorgraft
