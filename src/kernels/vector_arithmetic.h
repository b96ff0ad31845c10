#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "kernels/arithmetic.h"
#include "kernels/vector_codecs.h"
#include "kernels/vector_functions.h"

// The kernels of arithmetic.h, written once for every instruction set. See vector_source.h.

namespace tensorgraft {

/// `Vector` is a register of `Number`s. `Simd` keeps the instances of the instruction sets apart.
template <typename Simd, typename Number, typename Vector>
class VectorArithmetic {
 public:
  static ArithmeticKernels<Number> kernels() {
    return {combine, combine_with, scale,   VectorFunctions<Simd>::template apply<Number>,
            fill,    are_finite,   multiply};
  }

 private:
  using Codecs = VectorCodecs<Simd>;
  static constexpr std::size_t lanes = sizeof(Vector) / sizeof(Number);

  /// `Value` is a Vector or, for the ends of arrays, a Number.
  template <typename Value>
  [[TENSORGRAFT_TARGET]] static Value get(const Number* values, std::size_t at) {
    Value value;
    std::memcpy(&value, values + at, sizeof value);
    return value;
  }
  /// Subtracting zero changes no value, not even -0, and repeats the number in every lane.
  template <typename Value>
  [[TENSORGRAFT_TARGET]] static Value get(Number number, std::size_t /*at*/) {
    return number - Value{};
  }
  template <typename Value>
  [[TENSORGRAFT_TARGET]] static void put(Number* out, Value value) {
    std::memcpy(out, &value, sizeof value);
  }

  template <BinaryOperation Operation, typename Value, typename Right>
  [[TENSORGRAFT_TARGET]] static void step(const Number* left, Right right, Number* out,
                                          std::size_t at) {
    const auto a = get<Value>(left, at);
    const auto b = get<Value>(right, at);
    if constexpr (Operation == BinaryOperation::add) put(out + at, a + b);
    if constexpr (Operation == BinaryOperation::subtract) put(out + at, a - b);
    if constexpr (Operation == BinaryOperation::multiply) put(out + at, a * b);
    if constexpr (Operation == BinaryOperation::divide) put(out + at, a / b);
  }

  template <BinaryOperation Operation, typename Right>
  [[TENSORGRAFT_TARGET]] static void loop(const Number* left, Right right, Number* out,
                                          std::size_t count) {
    std::size_t at = 0;
    for (; at + lanes <= count; at += lanes) step<Operation, Vector>(left, right, out, at);
    for (; at < count; ++at) step<Operation, Number>(left, right, out, at);
  }

  template <typename Right>
  static void dispatch(BinaryOperation operation, const Number* left, Right right, Number* out,
                       std::size_t count) {
    using Is = BinaryOperation;
    switch (operation) {
      case Is::add: return loop<Is::add>(left, right, out, count);
      case Is::subtract: return loop<Is::subtract>(left, right, out, count);
      case Is::multiply: return loop<Is::multiply>(left, right, out, count);
      case Is::divide: return loop<Is::divide>(left, right, out, count);
    }
  }

  static void combine(BinaryOperation operation, const Number* left, const Number* right,
                      Number* out, std::size_t count) {
    dispatch(operation, left, right, out, count);
  }

  static void combine_with(BinaryOperation operation, Number* left, Number right,
                           std::size_t count) {
    dispatch(operation, left, right, left, count);
  }

  template <typename Codec>
  [[TENSORGRAFT_TARGET]] static void scale_loop(Codec codec, const std::byte* in, Number factor,
                                                Number* out, std::size_t count, bool continues) {
    for (std::size_t at = 0; at < count; at += Codecs::lanes, in += Codecs::lanes * Codec::width) {
      if constexpr (std::is_same_v<Number, float>) {
        deposit(out + at, codec.load(in) * factor, continues);
      } else {
        const auto [low, high] = Codecs::load_wide(codec, in);
        deposit(out + at, low * factor, continues);
        deposit(out + at + lanes, high * factor, continues);
      }
    }
  }

  [[TENSORGRAFT_TARGET]] static void deposit(Number* out, Vector values, bool continues) {
    put(out, continues ? get<Vector>(out, 0) + values : values);
  }

  static void scale(DType dtype, const std::byte* values, Number factor, Number* out,
                    std::size_t count, bool continues) {
    Codecs::with_codec(dtype, [&](auto codec) {
      const std::size_t rest = count % Codecs::lanes;
      const std::size_t most = count - rest;
      scale_loop(codec, values, factor, out, most, continues);
      std::array<std::byte, Codecs::lanes * sizeof(double)> last_values{};
      std::array<Number, Codecs::lanes> last{};
      std::copy_n(values + (most * codec.width), rest * codec.width, last_values.begin());
      std::copy_n(out + most, rest, last.begin());
      scale_loop(codec, last_values.data(), factor, last.data(), last.size(), continues);
      std::copy_n(last.begin(), rest, out + most);
    });
  }

  [[TENSORGRAFT_TARGET]] static void fill(Number* out, Number value, std::size_t count) {
    std::size_t at = 0;
    for (; at + lanes <= count; at += lanes) put(out + at, get<Vector>(value, 0));
    for (; at < count; ++at) out[at] = value;
  }

  /// A finite number times zero has no bit set but its sign. Any other gives NaN.
  [[TENSORGRAFT_TARGET]] static bool are_finite(const Number* values, std::size_t count) {
    using Bits = Simd::Ints;
    Bits seen{};
    std::size_t at = 0;
    for (; at + lanes <= count; at += lanes)
      seen |= reinterpret_cast<Bits>(get<Vector>(values, at) * 0);
    Number sum = 0;
    for (std::size_t lane = 0; lane < lanes; ++lane) sum += reinterpret_cast<Vector>(seen)[lane];
    for (; at < count; ++at) sum += values[at] * 0;
    return sum == 0;
  }

  /// A tile of `Rows` by `Width` values, whose sums stay in registers.
  template <std::size_t Rows, std::size_t Width, typename Value>
  [[TENSORGRAFT_TARGET]] static void multiply_tile(const PanelProduct<Number>& product,
                                                   std::size_t row, std::size_t column) {
    constexpr std::size_t step = std::is_same_v<Value, Number> ? 1 : lanes;
    const Panel<const Number> left = product.left.from(row, 0);
    const Panel<const Number> right = product.right.from(0, column);
    const Panel<Number> out = product.out.from(row, column);
    Value sums[Rows * Width];  // NOLINT(modernize-avoid-c-arrays): std::array drops the alignment.
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Rows * Width; ++i)
      sums[i] = product.continues ? get<Value>(out.row(i / Width), i % Width * step) : Value{};
    for (std::size_t k = 0; k < product.depth; ++k) {
#pragma GCC unroll 16
      for (std::size_t i = 0; i < Rows * Width; ++i)
        sums[i] += left.row(i / Width)[k] * get<Value>(right.row(k), i % Width * step);
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Rows * Width; ++i)
      put(out.row(i / Width) + (i % Width * step), sums[i]);
  }

  /// Goes down a strip of columns, so that its part of the right factor stays in the L1 cache.
  template <std::size_t Width, typename Value>
  [[TENSORGRAFT_TARGET]] static void multiply_strip(const PanelProduct<Number>& product,
                                                    std::size_t column) {
    std::size_t row = 0;
    for (; row + 4 <= product.rows; row += 4) multiply_tile<4, Width, Value>(product, row, column);
    for (; row < product.rows; ++row) multiply_tile<1, Width, Value>(product, row, column);
  }

  [[TENSORGRAFT_TARGET]] static void multiply(const PanelProduct<Number>& product) {
    // Only AVX-512 has the registers for 16 sums.
    constexpr std::size_t width = sizeof(Vector) == 64 ? 4 : 2;
    std::size_t column = 0;
    for (; column + (width * lanes) <= product.columns; column += width * lanes)
      multiply_strip<width, Vector>(product, column);
    for (; column + lanes <= product.columns; column += lanes)
      multiply_strip<1, Vector>(product, column);
    for (; column < product.columns; ++column) multiply_strip<1, Number>(product, column);
  }
};

}  // namespace tensorgraft
