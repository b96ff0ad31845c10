#pragma once

#include <span>
#include <vector>

#include "match/model/model.h"
#include "tensorgraft/job.h"

// Comparing tensors by a few thousand of their values, whatever their size.

namespace tensorgraft::matching {

/// Whether two numbers are one, but for a cast between two dtypes.
class Tolerance {
 public:
  /// Numbers that were `computed` may differ in their last bits, whatever their dtypes.
  Tolerance(DType a, DType b, bool computed = false);
  bool allows(double a, double b) const;
  /// No number further from `value` is allowed.
  double reach(double value) const;

 private:
  double relative_ = 0;
  double absolute_ = 0;
};

/// The first and the last value of a tensor, which no transpose or reshape moves.
struct Ends {
  double first;
  double last;
};

std::vector<Ends> ends_of(std::span<const Weight* const> weights, const JobOptions& job);

std::vector<double> values_in(const Tensor& tensor, const Box& box);

/// About 500 values, at `sixteenths` of the way along each axis.
std::vector<double> sample_of(const Tensor& tensor, std::int64_t sixteenths);

enum class Likeness : std::uint8_t {
  differ,
  /// One is the other after some more training.
  close,
  /// Equal, but all one number, as is any fresh bias.
  constant,
  same,
};

/// The tensors have one shape.
Likeness compare_samples(const Tensor& a, const Tensor& b, bool computed = false);

}  // namespace tensorgraft::matching
