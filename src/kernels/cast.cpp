#include "kernels/cast.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <vector>

#include "base/bytes.h"

namespace tensorgraft {
namespace {

using Kernel = std::uint64_t (*)(const std::byte* in, std::byte* out, std::size_t count);

#ifdef __x86_64__

// Each type loads eight values as float32 and stores eight. `limit` is the least magnitude that
// does not fit. A group that holds one, or a NaN, goes to the reference instead, so the vector code
// needs no special cases.
#define TENSORGRAFT_AVX2 gnu::target("avx2,f16c")

struct Float32 {
  static constexpr DType dtype = DType::float32;
  static constexpr std::size_t width = 4;
  static constexpr float limit = __builtin_inff();

  [[TENSORGRAFT_AVX2]] static __m256 load(const std::byte* in) {
    return _mm256_loadu_ps(reinterpret_cast<const float*>(in));
  }
  [[TENSORGRAFT_AVX2]] static void store(std::byte* out, __m256 values) {
    _mm256_storeu_ps(reinterpret_cast<float*>(out), values);
  }
};

struct Float64 {
  static constexpr DType dtype = DType::float64;
  static constexpr std::size_t width = 8;
  static constexpr float limit = __builtin_inff();

  [[TENSORGRAFT_AVX2]] static __m256 load(const std::byte* in) {
    const auto* values = reinterpret_cast<const double*>(in);
    return _mm256_set_m128(_mm256_cvtpd_ps(_mm256_loadu_pd(values + 4)),
                           _mm256_cvtpd_ps(_mm256_loadu_pd(values)));
  }
  [[TENSORGRAFT_AVX2]] static void store(std::byte* out, __m256 values) {
    auto* wide = reinterpret_cast<double*>(out);
    _mm256_storeu_pd(wide, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
    _mm256_storeu_pd(wide + 4, _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
  }
};

struct Float16 {
  static constexpr DType dtype = DType::float16;
  static constexpr std::size_t width = 2;
  static constexpr float limit = 65520;

  [[TENSORGRAFT_AVX2]] static __m256 load(const std::byte* in) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
  }
  [[TENSORGRAFT_AVX2]] static void store(std::byte* out, __m256 values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

struct BFloat16 {
  static constexpr DType dtype = DType::bfloat16;
  static constexpr std::size_t width = 2;
  static constexpr float limit = 0x1.ffp127;

  [[TENSORGRAFT_AVX2]] static __m256 load(const std::byte* in) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }
  [[TENSORGRAFT_AVX2]] static void store(std::byte* out, __m256 values) {
    const __m256i bits = _mm256_castps_si256(values);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i nudge = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
    const __m256i top = _mm256_srli_epi32(_mm256_add_epi32(bits, nudge), 16);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(out),
        _mm_packus_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1)));
  }
};

template <typename From, typename To>
[[TENSORGRAFT_AVX2]] std::uint64_t cast_avx2(const std::byte* in, std::byte* out,
                                             std::size_t count) {
  std::uint64_t overflows = 0;
  for (; count >= 8; count -= 8, in += 8 * From::width, out += 8 * To::width) {
    const __m256 values = From::load(in);
    const __m256 magnitudes = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), values);
    if (_mm256_movemask_ps(_mm256_cmp_ps(magnitudes, _mm256_set1_ps(To::limit), _CMP_NLT_UQ)) ==
        0) {
      To::store(out, values);
    } else {
      overflows += cast_floats_reference(From::dtype, in, To::dtype, out, 8);
    }
  }
  return overflows + cast_floats_reference(From::dtype, in, To::dtype, out, count);
}

template <typename From>
Kernel avx2_kernel_from(DType to) {
  switch (to) {
    case DType::float64: return cast_avx2<From, Float64>;
    case DType::float32: return cast_avx2<From, Float32>;
    case DType::float16: return cast_avx2<From, Float16>;
    case DType::bfloat16: return cast_avx2<From, BFloat16>;
    default: return nullptr;
  }
}

Kernel vector_kernel(DType from, DType to) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("f16c")) return nullptr;
  switch (from) {
    // To anything narrower, the way through float32 would round twice.
    case DType::float64: return to == DType::float32 ? cast_avx2<Float64, Float32> : nullptr;
    case DType::float32: return avx2_kernel_from<Float32>(to);
    case DType::float16: return avx2_kernel_from<Float16>(to);
    case DType::bfloat16: return avx2_kernel_from<BFloat16>(to);
    default: return nullptr;
  }
}

#else

Kernel vector_kernel(DType /*from*/, DType /*to*/) { return nullptr; }

#endif

/// A one-byte type has so few values that each is cast once and then looked up.
template <typename Out>
std::uint64_t cast_by_table(DType from, const std::byte* in, DType to, std::byte* out,
                            std::size_t count) {
  std::array<std::byte, 256 * sizeof(Out)> results{};
  std::array<std::uint64_t, 256> overflowed{};
  for (std::size_t i = 0; i < 256; ++i) {
    const auto value = static_cast<std::byte>(i);
    overflowed[i] = cast_floats_reference(from, &value, to, &results[i * sizeof(Out)], 1);
  }
  std::uint64_t overflows = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = static_cast<std::size_t>(in[i]);
    store(out + (i * sizeof(Out)), load<Out>(&results[value * sizeof(Out)]));
    overflows += overflowed[value];
  }
  return overflows;
}

}  // namespace

std::uint64_t cast_floats(DType from, const std::byte* in, DType to, std::byte* out,
                          std::size_t count) {
  if (const Kernel kernel = vector_kernel(from, to)) return kernel(in, out, count);
  if (info(from).cell_bytes == 1 && count > 256) {
    if (info(to).cell_bytes == 2) return cast_by_table<std::uint16_t>(from, in, to, out, count);
    if (info(to).cell_bytes == 4) return cast_by_table<std::uint32_t>(from, in, to, out, count);
  }
  return cast_floats_reference(from, in, to, out, count);
}

}  // namespace tensorgraft
