#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "engine/engine.h"
#include "tensor/expression/expression.h"

namespace tensorgraft {

/// Rounds the values of one expression to a dtype, and finds those that are destroyed.
class Rounder {
 public:
  /// `exact` must outlive the rounder. `from` is the floating dtype in which its values come.
  Rounder(const Expression& exact, DType from, DType to, Rounding rounding);

  /// The arrays are dense.
  void round(const std::byte* in, std::byte* out, std::size_t count, Worker& worker) const;
  /// Reports values that arithmetic has turned into Inf or NaN.
  void report_undefined(std::uint64_t count, Worker& worker) const;

 private:
  std::uint64_t underflows(const std::byte* in, const std::byte* out, std::size_t count,
                           Worker& worker) const;
  /// Returns whether the loss must be thrown.
  bool add_losses(std::uint64_t count, Worker& worker) const;

  const Expression& exact_;
  DType from_;
  DType to_;
  Rounding rounding_;
  /// Cleared once a pass over the tensor has found little underflow, so later reads need no pass.
  mutable std::atomic<bool> may_underflow_;
};

}  // namespace tensorgraft
