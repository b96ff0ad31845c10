#include "tensor/expression/block.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/numbers.h"

namespace tensorgraft {
namespace {

/// Fills `box` of a repeated() expression from `source`, the box of the input that holds one value
/// for each of its blocks. Both arrays are dense.
template <typename Number>
class BlockRepeater {
 public:
  BlockRepeater(const Box& box, const Box& source, const Shape& block)
      : box_(box),
        source_(source),
        block_(block),
        from_(dense_strides(source.size, 1)),
        to_(dense_strides(box.size, 1)) {}

  void repeat(std::size_t axis, const Number* in, Number* out) const {
    const std::int64_t inner = to_[axis];
    const std::int64_t end = box_.start[axis] + box_.size[axis];
    if (from_[axis] == inner && source_.size[axis] == box_.size[axis]) {
      std::copy_n(in, inner * box_.size[axis], out);
      return;
    }
    std::int64_t block_end = (source_.start[axis] + 1) * block_[axis];
    for (std::int64_t at = box_.start[axis]; at < end;
         in += from_[axis], block_end += block_[axis]) {
      const std::int64_t repeats = std::min(block_end, end) - at;
      if (from_[axis] == 1) {
        fill_(out, *in, repeats * inner);
      } else {
        repeat(axis + 1, in, out);
        for (std::int64_t i = 1; i < repeats; ++i) std::copy_n(out, inner, out + (i * inner));
      }
      at += repeats;
      out += repeats * inner;
    }
  }

 private:
  const Box& box_;
  const Box& source_;
  const Shape& block_;
  Shape from_;
  Shape to_;
  void (*fill_)(Number*, Number, std::size_t) = arithmetic<Number>().fill;
};

}  // namespace

template <typename Number>
std::span<Number> BlockEvaluation<Number>::compute(const Term& term, Mode mode) {
  mode_ = mode;
  compute_into(term, registers_);
  return {registers_, count_};
}

template <typename Number>
void BlockEvaluation<Number>::compute_into(const Term& term, Number* out) {
  const std::span values(out, count_);
  if (term.as<Term::Binary>() != nullptr && compute_scaled(term, out, 1, false)) return;
  if (const auto* number = term.as<double>()) {
    kernels_.fill(out, mode_ == Mode::finiteness ? 0 : static_cast<Number>(*number), count_);
  } else if (const auto* input = term.as<Term::Input>()) {
    input->block.empty() ? load(input->tensor.impl(), box_, count_, out)
                         : load_repeated(*input, out);
    if (mode_ == Mode::finiteness) kernels_.combine_with(BinaryOperation::multiply, out, 0, count_);
  } else if (const auto* unary = term.as<Term::Unary>()) {
    compute_into(unary->operand.term(), out);
    if (mode_ != Mode::finiteness) kernels_.apply(unary->operation, out, count_);
  } else {
    compute_binary(*term.as<Term::Binary>(), out);
  }
  if (mode_ != Mode::integers) return;
  constexpr auto first_inexact = static_cast<Number>(1ULL << std::numeric_limits<Number>::digits);
  for (Number& value : values) {
    if (std::fabs(value) >= first_inexact) value = std::numeric_limits<Number>::quiet_NaN();
  }
}

/// The operand that needs more registers goes first, while they are all free.
template <typename Number>
void BlockEvaluation<Number>::compute_binary(const Term::Binary& binary, Number* out) {
  const Term& left = binary.left.term();
  const Term& right = binary.right.term();
  if (const auto* number = right.as<double>()) {
    compute_into(left, out);
    if (mode_ != Mode::finiteness)
      kernels_.combine_with(binary.operation, out, static_cast<Number>(*number), count_);
    return;
  }
  Number* const next = out + pitch_;
  const bool left_first = left.registers >= right.registers;
  compute_into(left_first ? left : right, out);
  const bool subtracts = binary.operation == BinaryOperation::subtract;
  if (left_first && (subtracts || binary.operation == BinaryOperation::add) &&
      compute_scaled(right, out, subtracts ? -1 : 1, true))
    return;
  compute_into(left_first ? right : left, next);
  kernels_.combine(mode_ == Mode::finiteness ? BinaryOperation::add : binary.operation,
                   left_first ? out : next, left_first ? next : out, out, count_);
}

/// Weighted sums are most of all arithmetic, so a narrower input, or its product with a number, is
/// widened, scaled and added in one pass. Returns false for any other term.
template <typename Number>
bool BlockEvaluation<Number>::compute_scaled(const Term& term, Number* out, Number sign,
                                             bool continues) {
  const auto* input = term.as<Term::Input>();
  Number factor = sign;
  if (const auto* binary = term.as<Term::Binary>()) {
    const auto* number = binary->right.term().as<double>();
    if (binary->operation != BinaryOperation::multiply || number == nullptr) return false;
    input = binary->left.term().as<Term::Input>();
    factor *= static_cast<Number>(*number);
  }
  if (mode_ != Mode::values || input == nullptr || !input->block.empty()) return false;
  const DType dtype = part_of(input->tensor.dtype());
  if (!is_floating(dtype) || std::cmp_greater_equal(info(dtype).cell_bytes, sizeof(Number)))
    return false;
  read_dense(input->tensor.impl(), box_, stored_, worker_);
  kernels_.scale(dtype, stored_, factor, out, count_, continues);
  return true;
}

template <typename Number>
void BlockEvaluation<Number>::load(const TensorImpl& tensor, const Box& box, std::size_t count,
                                   Number* out) {
  const DType dtype = part_of(tensor.dtype());
  if (dtype == dtype_of<Number>)
    return read_dense(tensor, box, reinterpret_cast<std::byte*>(out), worker_);
  read_dense(tensor, box, stored_, worker_);
  widen(dtype, {stored_, count * info(dtype).cell_bytes}, out);
}

template <typename Number>
void BlockEvaluation<Number>::load_repeated(const Term::Input& input, Number* out) {
  Box source = box_;
  for (std::size_t axis = 0; axis < source.size.size(); ++axis) {
    source.start[axis] = box_.start[axis] / input.block[axis];
    source.size[axis] =
        ((box_.start[axis] + box_.size[axis] - 1) / input.block[axis]) + 1 - source.start[axis];
  }
  load(input.tensor.impl(), source, element_count(source.size), out + pitch_);
  BlockRepeater<Number>(box_, source, input.block).repeat(0, out + pitch_, out);
}

template class BlockEvaluation<float>;
template class BlockEvaluation<double>;

}  // namespace tensorgraft
