#pragma once

#include <bit>
#include <cstring>

#include "kernels/float_format.h"

// The floating dtypes, into and out of registers. See vector_source.h.

namespace tensorgraft {

/// A codec moves the `lanes` values of one register of floats:
///
///   width             the bytes of one value
///   load(in)          exact, but for float64
///   largest()         the bits of the largest float that does not overflow when it is stored
///   store(out, x)     rounds to nearest even; no value may be NaN or overflow
///   store_any(out, x) the same, but also takes Inf and the NaN that has only its quiet bit
template <typename Simd>
class VectorCodecs {
 public:
  using Floats = Simd::Floats;
  using Ints = Simd::Ints;
  using Doubles = Simd::Doubles;
  /// What comparing Floats gives. Before AVX-512, x86-64 compares only signed integers.
  using Signed = decltype(Floats{} < 0);
  using Longs = decltype(Doubles{} < 0);

  static constexpr std::size_t lanes = sizeof(Floats) / sizeof(float);
  static constexpr int magnitude_mask = 0x7fffffff;
  static constexpr int infinity_bits = 0x7f800000;
  static constexpr int nan_bits = 0x7fc00000;

  /// The values of one register of floats, as doubles.
  struct Wide {
    Doubles low;
    Doubles high;
  };

  template <typename Register>
  [[TENSORGRAFT_TARGET]] static Register get(const void* in) {
    Register values;
    std::memcpy(&values, in, sizeof values);
    return values;
  }
  template <typename Register>
  [[TENSORGRAFT_TARGET]] static void put(void* out, Register values) {
    std::memcpy(out, &values, sizeof values);
  }

  [[TENSORGRAFT_TARGET]] static Signed magnitudes_of(Floats values) {
    return reinterpret_cast<Signed>(values) & magnitude_mask;
  }
  [[TENSORGRAFT_TARGET]] static Doubles magnitudes_of(Doubles values) {
    return reinterpret_cast<Doubles>(reinterpret_cast<Longs>(values) & INT64_MAX);
  }

  struct Float64 {
    static constexpr std::size_t width = 8;

    [[TENSORGRAFT_TARGET]] static Wide load_exact(const std::byte* in) {
      return {get<Doubles>(in), get<Doubles>(in + sizeof(Doubles))};
    }
    [[TENSORGRAFT_TARGET]] static Floats load(const std::byte* in) {
      const Wide values = load_exact(in);
      return Simd::narrowed(values.low, values.high);
    }
    /// Rounding to odd keeps 13 bits, which a float holds, so a narrower dtype rounds only once.
    [[TENSORGRAFT_TARGET]] static Floats load_rounded_to_odd(const std::byte* in) {
      const Wide values = load_exact(in);
      return Simd::narrowed(rounded_to_odd(values.low), rounded_to_odd(values.high));
    }
    static int largest() { return infinity_bits - 1; }
    [[TENSORGRAFT_TARGET]] static void store(std::byte* out, Floats values) {
      put(out, Simd::low_half(values));
      put(out + sizeof(Doubles), Simd::high_half(values));
    }
    [[TENSORGRAFT_TARGET]] static void store_any(std::byte* out, Floats values) {
      store(out, values);
    }

   private:
    [[TENSORGRAFT_TARGET]] static Doubles rounded_to_odd(Doubles values) {
      constexpr std::int64_t dropped = (std::int64_t{1} << 39) - 1;
      const auto bits = reinterpret_cast<Longs>(values);
      return reinterpret_cast<Doubles>((bits | ((bits & dropped) + dropped)) & ~dropped);
    }
  };

  struct Float32 {
    static constexpr std::size_t width = 4;

    [[TENSORGRAFT_TARGET]] static Floats load(const std::byte* in) { return get<Floats>(in); }
    static int largest() { return infinity_bits - 1; }
    [[TENSORGRAFT_TARGET]] static void store(std::byte* out, Floats values) { put(out, values); }
    [[TENSORGRAFT_TARGET]] static void store_any(std::byte* out, Floats values) {
      store(out, values);
    }
  };

  struct Bfloat16 {
    static constexpr std::size_t width = 2;

    [[TENSORGRAFT_TARGET]] static Floats load(const std::byte* in) {
      return reinterpret_cast<Floats>(Simd::load_16(in) << 16);
    }
    static int largest() { return std::bit_cast<int>(0x1.ffp127F) - 1; }
    [[TENSORGRAFT_TARGET]] static void store(std::byte* out, Floats values) {
      const auto bits = reinterpret_cast<Ints>(values);
      Simd::store_16(out, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    [[TENSORGRAFT_TARGET]] static void store_any(std::byte* out, Floats values) {
      store(out, values);
    }
  };

  /// With the processor's own instructions.
  struct Float16 {
    static constexpr std::size_t width = 2;

    [[TENSORGRAFT_TARGET]] static Floats load(const std::byte* in) {
      return Simd::load_float16(in);
    }
    static int largest() { return std::bit_cast<int>(65520.0F) - 1; }
    [[TENSORGRAFT_TARGET]] static void store(std::byte* out, Floats values) {
      Simd::store_float16(out, values);
    }
    [[TENSORGRAFT_TARGET]] static void store_any(std::byte* out, Floats values) {
      store(out, values);
    }
  };

  /// Any format of `Width` bytes whose values are all normal floats.
  template <std::size_t Width>
  class Narrow {
   public:
    static constexpr std::size_t width = Width;

    explicit Narrow(const FloatFormat& format)
        : dropped_(23 - format.mantissa_bits),
          rebias_((127 - format.bias) << 23),
          hidden_bit_(static_cast<int>(format.hidden_bit())),
          smallest_(std::bit_cast<float>((128 - format.bias - format.mantissa_bits) << 23)),
          first_special_(static_cast<int>(format.first_special())),
          nan_(static_cast<int>(format.nan())),
          infinity_(format.has_infinity() ? first_special_ : -1),
          unsigned_zero_(format.has_minus_zero() ? -1 : 0) {}

    [[TENSORGRAFT_TARGET]] Floats load(const std::byte* in) const {
      const Ints bits = Width == 1 ? Simd::load_8(in) : Simd::load_16(in);
      const auto magnitude = reinterpret_cast<Signed>(bits) & (sign_bit - 1);
      const auto subnormal =
          reinterpret_cast<Signed>(__builtin_convertvector(magnitude, Floats) * smallest_);
      Signed result = magnitude < hidden_bit_ ? subnormal : (magnitude << dropped_) + rebias_;
      // Where NaN takes the place of -0, only the sign bit brings a code up to first_special_.
      const Signed code =
          reinterpret_cast<Signed>(bits) == first_special_ ? all(first_special_) : magnitude;
      if (Simd::any_above(reinterpret_cast<Ints>(code), first_special_ - 1)) [[unlikely]] {
        result = code >= first_special_ ? all(nan_bits) : result;
        result = code == infinity_ ? all(infinity_bits) : result;
      }
      return reinterpret_cast<Floats>(reinterpret_cast<Ints>(result) | (bits >> sign_shift << 31));
    }

    /// A tie between the last number and the first special goes to the even one.
    int largest() const {
      return (first_special_ << dropped_) + rebias_ - (1 << (dropped_ - 1)) - 1 +
             (first_special_ & 1);
    }

    [[TENSORGRAFT_TARGET]] void store(std::byte* out, Floats values) const {
      store_codes(out, codes_of(values), values);
    }

    [[TENSORGRAFT_TARGET]] void store_any(std::byte* out, Floats values) const {
      const Signed magnitude = magnitudes_of(values);
      const Signed codes = magnitude == infinity_bits ? all(first_special_) : codes_of(values);
      store_codes(out, magnitude > infinity_bits ? all(nan_) : codes, values);
    }

   private:
    static constexpr int sign_shift = (8 * Width) - 1;
    static constexpr int sign_bit = 1 << sign_shift;

    [[TENSORGRAFT_TARGET]] static Signed all(int value) { return value + Signed{}; }

    [[TENSORGRAFT_TARGET]] Signed codes_of(Floats values) const {
      const Signed magnitude = magnitudes_of(values);
      const int just_under_half = (1 << (dropped_ - 1)) - 1;
      const Signed normal =
          (magnitude + (just_under_half - rebias_) + (magnitude >> dropped_ & 1)) >> dropped_;
      // The last bit of this float is worth the smallest subnormal, so adding it rounds.
      const float rounder = smallest_ * 0x1p23F;
      const Signed subnormal =
          reinterpret_cast<Signed>(reinterpret_cast<Floats>(magnitude) + rounder) -
          std::bit_cast<int>(rounder);
      return magnitude < rebias_ + (1 << 23) ? subnormal : normal;
    }

    [[TENSORGRAFT_TARGET]] void store_codes(std::byte* out, Signed codes, Floats values) const {
      const auto signs =
          reinterpret_cast<Signed>(reinterpret_cast<Ints>(values) >> 31 << sign_shift);
      const auto bits = reinterpret_cast<Ints>(codes == unsigned_zero_ ? codes : codes | signs);
      Width == 1 ? Simd::store_8(out, bits) : Simd::store_16(out, bits);
    }

    /// The bits of a float's mantissa that the format lacks.
    int dropped_;
    /// The difference of the biases, in the place of a float's exponent.
    int rebias_;
    int hidden_bit_;
    float smallest_;
    int first_special_;
    int nan_;
    // These two codes are -1 in a format that lacks them.
    int infinity_;
    int unsigned_zero_;
  };

  /// Exact for every codec.
  template <typename Codec>
  [[TENSORGRAFT_TARGET]] static Wide load_wide(const Codec& codec, const std::byte* in) {
    if constexpr (Codec::width == 8) {
      return Codec::load_exact(in);
    } else {
      const Floats values = codec.load(in);
      return {Simd::low_half(values), Simd::high_half(values)};
    }
  }

  /// Returns what `visit` makes of the codec of a floating dtype.
  template <typename Visit>
  static auto with_codec(DType dtype, const Visit& visit) {
    if (dtype == DType::float64) return visit(Float64());
    if (dtype == DType::float32) return visit(Float32());
    if (dtype == DType::bfloat16) return visit(Bfloat16());
    if (dtype != DType::float16) return visit(Narrow<1>(format_of(dtype)));
    if constexpr (Simd::has_float16) {
      return visit(Float16());
    } else {
      return visit(Narrow<2>(format_of(dtype)));
    }
  }
};

}  // namespace tensorgraft
