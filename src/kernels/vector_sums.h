#pragma once

#include <algorithm>

#include "kernels/vector.h"
#include "kernels/vector_codecs.h"

// The sums behind statistics and distances, written once for every instruction set. See
// vector_source.h.

namespace tensorgraft {

template <typename Simd>
class VectorSums {
 public:
  static ValueSums values(DType dtype, const std::byte* values, std::size_t count) {
    return Codecs::with_codec(dtype, [&](auto codec) { return sum_values(codec, values, count); });
  }

  static GapSums gaps(DType dtype, const std::byte* a, const std::byte* b, std::size_t count,
                      Tolerance tolerance) {
    return Codecs::with_codec(dtype,
                              [&](auto codec) { return sum_gaps(codec, a, b, count, tolerance); });
  }

 private:
  using Codecs = VectorCodecs<Simd>;
  using Doubles = Simd::Doubles;
  using Longs = Codecs::Longs;
  static constexpr std::size_t doubles = sizeof(Doubles) / sizeof(double);
  /// How many registers hold the lanes of one sum.
  static constexpr std::size_t parts = sum_lanes / doubles;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the alignment.
  using Lanes = Doubles[parts];

  [[TENSORGRAFT_TARGET]] static double total_of(const Lanes& sums) {
    double total = 0;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < sum_lanes; ++i) total += sums[i / doubles][i % doubles];
    return total;
  }

  template <typename Codec>
  [[TENSORGRAFT_TARGET]] static ValueSums sum_values(Codec codec, const std::byte* in,
                                                     std::size_t count) {
    Doubles least = Codecs::load_wide(codec, in).low;
    Doubles most = least;
    const double origin = least[0];
    Longs zeros{};
    Lanes sums{};
    Lanes squares{};
    for (; count > 0; count -= sum_lanes) {
#pragma GCC unroll 4
      for (std::size_t part = 0; part < parts; part += 2, in += Codecs::lanes * Codec::width) {
        const auto [low, high] = Codecs::load_wide(codec, in);
        least = Simd::min(least, Simd::min(low, high));
        most = Simd::max(most, Simd::max(low, high));
#pragma GCC unroll 2
        for (std::size_t half = 0; half < 2; ++half) {
          const Doubles values = half == 0 ? low : high;
          zeros = values == 0 ? zeros + 1 : zeros;
          sums[part + half] += values - origin;
          squares[part + half] += (values - origin) * (values - origin);
        }
      }
    }
    ValueSums result{origin, total_of(sums), total_of(squares), origin, origin, 0};
    for (std::size_t i = 0; i < doubles; ++i) {
      result.min = std::min<double>(result.min, +least[i]);
      result.max = std::max<double>(result.max, +most[i]);
      result.zeros += zeros[i];
    }
    return result;
  }

  template <typename Codec>
  [[TENSORGRAFT_TARGET]] static GapSums sum_gaps(Codec codec, const std::byte* a,
                                                 const std::byte* b, std::size_t count,
                                                 Tolerance tolerance) {
    Doubles largest{};
    Longs differing{};
    Lanes gap_squares{};
    Lanes reference_squares{};
    for (std::size_t at = 0; at < count * Codec::width;) {
#pragma GCC unroll 4
      for (std::size_t part = 0; part < parts; part += 2, at += Codecs::lanes * Codec::width) {
        const auto one = Codecs::load_wide(codec, a + at);
        const auto other = Codecs::load_wide(codec, b + at);
#pragma GCC unroll 2
        for (std::size_t half = 0; half < 2; ++half) {
          const Doubles reference = half == 0 ? other.low : other.high;
          const Doubles gaps = Codecs::magnitudes_of((half == 0 ? one.low : one.high) - reference);
          const Doubles allowed =
              tolerance.absolute + (tolerance.relative * Codecs::magnitudes_of(reference));
          differing = gaps > allowed ? differing + 1 : differing;
          largest = Simd::max(largest, gaps);
          gap_squares[part + half] += gaps * gaps;
          reference_squares[part + half] += reference * reference;
        }
      }
    }
    GapSums result{total_of(gap_squares), total_of(reference_squares), 0, 0};
    for (std::size_t i = 0; i < doubles; ++i) {
      result.largest = std::max<double>(result.largest, +largest[i]);
      result.differing += differing[i];
    }
    return result;
  }
};

}  // namespace tensorgraft
