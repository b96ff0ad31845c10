#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

// The values that flow through a model, and when two of them are the same.

namespace tensorgraft::porting {

/// A tensor that a model computed, in C order.
struct Activation {
  Activation(Shape sizes, std::vector<float> numbers);

  std::int64_t width() const { return shape.empty() ? 1 : shape.back(); }

  Shape shape;
  std::vector<float> values;
  /// Of the finite values. No layout changes these, so they rule out most pairs at once.
  double sum = 0;
  double absolute_sum = 0;
  double length = 0;
  bool has_nan = false;
};

Activation affine(const Activation& given, double factor, double offset);

/// Each row with a mean of 0 and a length of 1. A norm without its weights does not change that.
Activation standardised(const Activation& activation);

/// The relative error that rounding alone explains. It grows with the number of layers passed.
class Tolerance {
 public:
  /// Sums in float32 differ by this much between libraries, whatever the dtype.
  static constexpr double finest = 3e-5;

  Tolerance(DType coarsest, std::optional<double> given);

  double at(std::size_t depth) const;

 private:
  double rounding_;
  std::optional<double> given_;
};

/// The relative error of one rounding to this dtype. 0 for one that is no float.
double rounding_of(DType dtype);

/// How the port's values lie, if they are the reference's.
struct Agreement {
  /// The length of the difference, as a share of the reference's length.
  double error = 0;
  /// Sizes {b, c, d}: the reference's values, read as [any, b, c, d], have b and c swapped. That
  /// covers a transpose, channels first against last, a flatten and a rotary layout.
  Shape swapped{};
  /// The reference's last axis is cut into blocks of these sizes, which then come in `order`.
  Shape blocks{};
  std::vector<std::size_t> order{};

  bool is_plain() const { return swapped.empty() && blocks.empty(); }
  /// Whether values change places only within the last axis, which has this length.
  bool reorders_features(std::int64_t width) const;
};

/// The error with both in their own order. Their lengths are equal.
double error_between(const Activation& reference, const Activation& port);

/// The least error under the permutations of axes that turn one shape into the other.
Agreement closest_by_shape(const Activation& reference, const Activation& port);

/// The same, except that equal shapes are taken to have their axes in one order.
double error_in_shape(const Activation& reference, const Activation& port);

/// False if no order of the values could make the two agree.
bool may_agree(const Activation& reference, const Activation& port, double tolerance);

/// Searches for another order of the values under which the two agree.
std::optional<Agreement> agreement_in_other_layout(const Activation& reference,
                                                   const Activation& port, double tolerance);

/// An activation, and the axis along which a layer's outputs lie in it.
struct Features {
  const Activation* activation;
  std::size_t axis;
};

/// Whether each of the port's features is one of the reference's, in any order and however they are
/// fused. A feature goes by its mean and its length.
bool has_same_features(std::span<const Features> reference, const Features& port, double tolerance);

}  // namespace tensorgraft::porting
