// What every processor has: SSE2 on x86-64, and NEON on AArch64.

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "base/bytes.h"

#define TENSORGRAFT_TARGET
#include "kernels/vector_source.h"

namespace tensorgraft {
namespace {

struct Simd {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = std::uint32_t;
  using Doubles [[gnu::vector_size(16)]] = double;
  using FourBytes [[gnu::vector_size(4)]] = std::uint8_t;
  using Shorts [[gnu::vector_size(8)]] = std::uint16_t;
  using TwoFloats [[gnu::vector_size(8)]] = float;

  static Doubles min(Doubles a, Doubles b) { return a < b ? a : b; }
  static Doubles max(Doubles a, Doubles b) { return a > b ? a : b; }
  static bool any_above(Ints values, std::uint32_t bound) {
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(values > bound);
    return (halves[0] | halves[1]) != 0;
  }
  static Doubles low_half(Floats values) {
    return __builtin_convertvector(__builtin_shufflevector(values, values, 0, 1), Doubles);
  }
  static Doubles high_half(Floats values) {
    return __builtin_convertvector(__builtin_shufflevector(values, values, 2, 3), Doubles);
  }
  static Floats narrowed(Doubles low, Doubles high) {
    return __builtin_shufflevector(__builtin_convertvector(low, TwoFloats),
                                   __builtin_convertvector(high, TwoFloats), 0, 1, 2, 3);
  }
  static Ints load_8(const std::byte* in) {
    return __builtin_convertvector(load<FourBytes>(in), Ints);
  }
  static Ints load_16(const std::byte* in) {
    return __builtin_convertvector(load<Shorts>(in), Ints);
  }
  static void store_8(std::byte* out, Ints values) {
    store(out, __builtin_convertvector(values, FourBytes));
  }
  static void store_16(std::byte* out, Ints values) {
    store(out, __builtin_convertvector(values, Shorts));
  }

#ifdef __aarch64__
  static constexpr bool has_float16 = true;

  static Floats load_float16(const std::byte* in) { return vcvt_f32_f16(load<float16x4_t>(in)); }
  static void store_float16(std::byte* out, Floats values) { store(out, vcvt_f16_f32(values)); }
#else
  static constexpr bool has_float16 = false;
#endif
};

}  // namespace

VectorKernels baseline_kernels() { return kernels_of<Simd>("baseline"); }

}  // namespace tensorgraft
