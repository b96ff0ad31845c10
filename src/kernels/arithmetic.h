#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorgraft/dtype.h"

// Arithmetic on arrays of float or double. Every operation rounds once, as IEEE 754 says, and no
// multiplication is fused with an addition, so every processor gives the same bits.

namespace tensorgraft {

enum class BinaryOperation : std::uint8_t { add, subtract, multiply, divide };
enum class UnaryOperation : std::uint8_t { square, sqrt, exp, log };

/// A matrix in memory, whose rows are dense and lie `pitch` numbers apart.
template <typename Number>
struct Panel {
  Number* data;
  std::size_t pitch;

  Number* row(std::size_t index) const { return data + (index * pitch); }
  Panel from(std::size_t row_index, std::size_t column) const {
    return {row(row_index) + column, pitch};
  }
};

/// `out = left @ right`, where `left` is `rows` by `depth` and `right` is `depth` by `columns`.
/// Each sum runs in order, so cutting the depth into several products changes no bit.
template <typename Number>
struct PanelProduct {
  Panel<const Number> left;
  Panel<const Number> right;
  Panel<Number> out;
  std::size_t rows;
  std::size_t depth;
  std::size_t columns;
  /// Whether the sums start from the values in `out`, and not from zero.
  bool continues = false;
};

template <typename Number>
struct ArithmeticKernels {
  /// `out` may be either operand.
  void (*combine)(BinaryOperation operation, const Number* left, const Number* right, Number* out,
                  std::size_t count);
  /// The same in place, with one number on the right.
  void (*combine_with)(BinaryOperation operation, Number* left, Number right, std::size_t count);
  /// `out = values * factor`, or with `continues`, `out += values * factor`, in one pass. The
  /// values are of a floating dtype that `Number` holds, and need no alignment.
  void (*scale)(DType dtype, const std::byte* values, Number factor, Number* out, std::size_t count,
                bool continues);
  /// In place. exp and log are within two units of a double's last place. They are our own, since
  /// the C library's depend on the processor.
  void (*apply)(UnaryOperation operation, Number* values, std::size_t count);
  void (*fill)(Number* out, Number value, std::size_t count);
  bool (*are_finite)(const Number* values, std::size_t count);
  void (*multiply)(const PanelProduct<Number>& product);
};

/// The fastest that this processor can run.
template <typename Number>
const ArithmeticKernels<Number>& arithmetic();
template <>
const ArithmeticKernels<float>& arithmetic();
template <>
const ArithmeticKernels<double>& arithmetic();

double result_of(UnaryOperation operation, double value);
double result_of(BinaryOperation operation, double left, double right);

}  // namespace tensorgraft
