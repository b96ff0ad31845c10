#pragma once

#include <limits>

#include "kernels/cast.h"
#include "kernels/vector_codecs.h"

// cast_floats(), written once for every instruction set. See vector_source.h.

namespace tensorgraft {

template <typename Simd>
class VectorCasts {
 public:
  static std::uint64_t cast(DType from, const std::byte* in, DType to, std::byte* out,
                            std::size_t count) {
    // The registers hold floats, which would lose the digits of two doubles.
    const std::size_t most = from == to && to == DType::float64 ? 0 : count - (count % lanes);
    const bool keeps_infinity = format_of(to).has_infinity();
    const std::uint64_t overflows = Codecs::with_codec(from, [&](auto source) {
      return Codecs::with_codec(
          to, [&](auto target) { return loop(source, in, target, out, most, keeps_infinity); });
    });
    return overflows + cast_floats_reference(from, in + (most * info(from).cell_bytes), to,
                                             out + (most * info(to).cell_bytes), count - most);
  }

 private:
  using Codecs = VectorCodecs<Simd>;
  using Floats = Simd::Floats;
  using Ints = Simd::Ints;
  using Signed = Codecs::Signed;
  static constexpr std::size_t lanes = Codecs::lanes;

  template <typename From, typename To>
  [[TENSORGRAFT_TARGET]] static Floats load_for(const From& from, const std::byte* in) {
    if constexpr (From::width == 8 && To::width < 4) {
      return From::load_rounded_to_odd(in);
    } else {
      return from.load(in);
    }
  }

  /// -1 in the lanes whose stored value is infinite. A double may become so only as it is loaded.
  template <typename From>
  [[TENSORGRAFT_TARGET]] static Signed infinities(const From& from, const std::byte* in) {
    if constexpr (From::width == 8) {
      // This brings every finite double into the range of floats.
      constexpr double shrink = 0x1p-900;
      const auto values = From::load_exact(in);
      return Codecs::magnitudes_of(Simd::narrowed(values.low * shrink, values.high * shrink)) ==
             Codecs::infinity_bits;
    } else {
      return Codecs::magnitudes_of(from.load(in)) == Codecs::infinity_bits;
    }
  }

  template <typename From, typename To>
  [[TENSORGRAFT_TARGET]] static std::uint64_t loop(From from, const std::byte* in, To to,
                                                   std::byte* out, std::size_t count,
                                                   bool keeps_infinity) {
    const int largest = to.largest();
    // No call has so many values that a lane could wrap.
    Signed overflows{};
    for (; count > 0; count -= lanes, in += lanes * From::width, out += lanes * To::width) {
      const Floats values = load_for<From, To>(from, in);
      const Signed magnitudes = Codecs::magnitudes_of(values);
      if (!Simd::any_above(reinterpret_cast<Ints>(magnitudes), largest)) [[likely]] {
        to.store(out, values);
        continue;
      }
      const Signed is_nan = magnitudes > Codecs::infinity_bits;
      const Signed is_beyond = magnitudes > largest;
      overflows -= is_beyond & ~is_nan & ~(keeps_infinity ? infinities(from, in) : Signed{});
      const Signed special = (is_nan & Codecs::nan_bits) | Codecs::infinity_bits;
      const Signed signs = reinterpret_cast<Signed>(values) ^ magnitudes;
      to.store_any(out, reinterpret_cast<Floats>(signs | (is_beyond != 0 ? special : magnitudes)));
    }
    std::uint64_t total = 0;
    for (std::size_t lane = 0; lane < lanes; ++lane) total += overflows[lane];
    return total;
  }
};

}  // namespace tensorgraft
