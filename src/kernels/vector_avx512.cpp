#ifdef __x86_64__

#include <immintrin.h>

#define TENSORGRAFT_TARGET gnu::target("avx512f")
#include "kernels/vector_source.h"

namespace tensorgraft {
namespace {

struct Simd {
  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = std::uint32_t;
  using Doubles [[gnu::vector_size(64)]] = double;
  static constexpr bool has_float16 = true;
  /// The forms without a mask make g++ 12 warn about its own header.
  static constexpr __mmask16 all = 0xffff;
  static constexpr __mmask8 all_doubles = 0xff;

  [[TENSORGRAFT_TARGET]] static Doubles min(Doubles a, Doubles b) {
    return _mm512_maskz_min_pd(all_doubles, a, b);
  }
  [[TENSORGRAFT_TARGET]] static Doubles max(Doubles a, Doubles b) {
    return _mm512_maskz_max_pd(all_doubles, a, b);
  }
  [[TENSORGRAFT_TARGET]] static bool any_above(Ints values, int bound) {
    return _mm512_cmpgt_epi32_mask(reinterpret_cast<__m512i>(values), _mm512_set1_epi32(bound)) !=
           0;
  }
  [[TENSORGRAFT_TARGET]] static Doubles low_half(Floats values) {
    return _mm512_maskz_cvtps_pd(all_doubles,
                                 __builtin_shufflevector(values, values, 0, 1, 2, 3, 4, 5, 6, 7));
  }
  [[TENSORGRAFT_TARGET]] static Doubles high_half(Floats values) {
    return _mm512_maskz_cvtps_pd(
        all_doubles, __builtin_shufflevector(values, values, 8, 9, 10, 11, 12, 13, 14, 15));
  }
  [[TENSORGRAFT_TARGET]] static Floats narrowed(Doubles low, Doubles high) {
    const __m256d first = _mm256_castps_pd(_mm512_maskz_cvtpd_ps(all_doubles, low));
    const __m256d second = _mm256_castps_pd(_mm512_maskz_cvtpd_ps(all_doubles, high));
    return _mm512_castpd_ps(
        _mm512_maskz_insertf64x4(all_doubles, _mm512_castpd256_pd512(first), second, 1));
  }
  [[TENSORGRAFT_TARGET]] static Ints load_8(const std::byte* in) {
    return reinterpret_cast<Ints>(
        _mm512_maskz_cvtepu8_epi32(all, _mm_loadu_si128(reinterpret_cast<const __m128i*>(in))));
  }
  [[TENSORGRAFT_TARGET]] static Ints load_16(const std::byte* in) {
    return reinterpret_cast<Ints>(
        _mm512_maskz_cvtepu16_epi32(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in))));
  }
  [[TENSORGRAFT_TARGET]] static void store_8(std::byte* out, Ints values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                     _mm512_maskz_cvtepi32_epi8(all, reinterpret_cast<__m512i>(values)));
  }
  [[TENSORGRAFT_TARGET]] static void store_16(std::byte* out, Ints values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm512_maskz_cvtepi32_epi16(all, reinterpret_cast<__m512i>(values)));
  }
  [[TENSORGRAFT_TARGET]] static Floats load_float16(const std::byte* in) {
    return _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in)));
  }
  [[TENSORGRAFT_TARGET]] static void store_float16(std::byte* out, Floats values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm512_maskz_cvtps_ph(all, values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

VectorKernels avx512_kernels() { return kernels_of<Simd>("avx512"); }

}  // namespace tensorgraft

#endif
