#pragma once

#include "kernels/vector.h"
#include "kernels/vector_arithmetic.h"
#include "kernels/vector_casts.h"
#include "kernels/vector_sums.h"

// The vector kernels, written once. Each instruction set's file defines TENSORGRAFT_TARGET, the
// attribute that enables it, and a class `Simd` with the operations that C++ operators lack:
//
//   Floats, Ints, Doubles            one register each; Ints are unsigned
//   min(), max()                     of Doubles
//   any_above()                      of Ints below 2^31
//   low_half(), high_half()          Floats into Doubles
//   narrowed()                       two Doubles into Floats
//   load_8(), store_8()              narrow integers into and out of Ints
//   load_16(), store_16()
//   load_float16(), store_float16()  if has_float16
//
// Only these functions get the attribute. A flag for the whole file would also reach the inline
// functions of other headers, and the linker may pick that copy for everyone.

namespace tensorgraft {

template <typename Simd>
VectorKernels kernels_of(std::string_view name) {
  return {name,
          VectorCasts<Simd>::cast,
          VectorSums<Simd>::values,
          VectorSums<Simd>::gaps,
          VectorArithmetic<Simd, float, typename Simd::Floats>::kernels(),
          VectorArithmetic<Simd, double, typename Simd::Doubles>::kernels()};
}

}  // namespace tensorgraft
