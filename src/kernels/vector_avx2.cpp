#ifdef __x86_64__

#include <immintrin.h>

#define TENSORGRAFT_TARGET gnu::target("avx2,f16c")
#include "kernels/vector_source.h"

namespace tensorgraft {
namespace {

struct Simd {
  using Floats [[gnu::vector_size(32)]] = float;
  using Ints [[gnu::vector_size(32)]] = std::uint32_t;
  using Doubles [[gnu::vector_size(32)]] = double;
  static constexpr bool has_float16 = true;

  [[TENSORGRAFT_TARGET]] static Doubles min(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
  [[TENSORGRAFT_TARGET]] static Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
  [[TENSORGRAFT_TARGET]] static bool any_above(Ints values, int bound) {
    return _mm256_movemask_epi8(_mm256_cmpgt_epi32(reinterpret_cast<__m256i>(values),
                                                   _mm256_set1_epi32(bound))) != 0;
  }
  [[TENSORGRAFT_TARGET]] static Doubles low_half(Floats values) {
    return _mm256_cvtps_pd(_mm256_castps256_ps128(values));
  }
  [[TENSORGRAFT_TARGET]] static Doubles high_half(Floats values) {
    return _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
  }
  [[TENSORGRAFT_TARGET]] static Floats narrowed(Doubles low, Doubles high) {
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
  }
  [[TENSORGRAFT_TARGET]] static Ints load_8(const std::byte* in) {
    return reinterpret_cast<Ints>(
        _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(in))));
  }
  [[TENSORGRAFT_TARGET]] static Ints load_16(const std::byte* in) {
    return reinterpret_cast<Ints>(
        _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in))));
  }
  [[TENSORGRAFT_TARGET]] static __m128i as_shorts(Ints values) {
    const auto both = reinterpret_cast<__m256i>(values);
    return _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  }
  [[TENSORGRAFT_TARGET]] static void store_8(std::byte* out, Ints values) {
    const __m128i shorts = as_shorts(values);
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packus_epi16(shorts, shorts));
  }
  [[TENSORGRAFT_TARGET]] static void store_16(std::byte* out, Ints values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), as_shorts(values));
  }
  [[TENSORGRAFT_TARGET]] static Floats load_float16(const std::byte* in) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
  }
  [[TENSORGRAFT_TARGET]] static void store_float16(std::byte* out, Floats values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

VectorKernels avx2_kernels() { return kernels_of<Simd>("avx2"); }

}  // namespace tensorgraft

#endif
