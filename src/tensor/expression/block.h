#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/engine.h"
#include "tensor/expression/term.h"

namespace tensorgraft {

/// Computes a term on one box, in arrays of `Number` that stay in the cache.
template <typename Number>
class BlockEvaluation {
 public:
  /// `registers` has room for Term::registers arrays, `pitch` numbers apart. `stored` has room for
  /// the box in any input's dtype. A complex value counts as two `parts`.
  BlockEvaluation(const Box& box, std::size_t parts, Number* registers, std::size_t pitch,
                  std::byte* stored, Worker& worker)
      : box_(box),
        count_(element_count(box.size) * parts),
        registers_(registers),
        pitch_(pitch),
        stored_(stored),
        worker_(worker) {}

  enum class Mode : std::uint8_t {
    values,
    /// As `values`, but NaN wherever a step passes the integers that `Number` holds exactly.
    integers,
    /// Zero where all inputs are finite, and NaN elsewhere.
    finiteness,
  };

  /// The result lies in the first register.
  std::span<Number> compute(const Term& term, Mode mode);

 private:
  void compute_into(const Term& term, Number* out);
  void compute_binary(const Term::Binary& binary, Number* out);
  bool compute_scaled(const Term& term, Number* out, Number sign, bool continues);
  void load(const TensorImpl& tensor, const Box& box, std::size_t count, Number* out);
  void load_repeated(const Term::Input& input, Number* out);

  const Box& box_;
  std::size_t count_;
  Number* registers_;
  std::size_t pitch_;
  std::byte* stored_;
  Worker& worker_;
  Mode mode_ = Mode::values;
  const ArithmeticKernels<Number>& kernels_ = arithmetic<Number>();
};

template <typename Number>
inline constexpr DType dtype_of = sizeof(Number) == 4 ? DType::float32 : DType::float64;

}  // namespace tensorgraft
