#include "tensor/expression/expression.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "kernels/numbers.h"
#include "tensor/expression/term.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

Expression expression_of(Term term) {
  return Expression(std::make_shared<const Term>(std::move(term)));
}

/// float32 holds every integer of up to 24 bits.
DType precision_for(DType dtype) {
  const bool is_integer = info(dtype).kind == DTypeKind::integer;
  const bool is_wide = info(part_of(dtype)).cell_bytes > (is_integer ? 2 : 4);
  return is_wide ? DType::float64 : DType::float32;
}

Shape broadcast_shape(const Shape& left, const Shape& right) {
  Shape shape = left.size() > right.size() ? left : right;
  const Shape& other = left.size() > right.size() ? right : left;
  for (std::size_t i = 0; i < other.size(); ++i) {
    std::int64_t& size = shape[shape.size() - other.size() + i];
    if (size == 1) size = other[i];
    if (other[i] != 1 && other[i] != size)
      throw invalid_argument("shapes {} and {} do not broadcast", to_string(left),
                             to_string(right));
  }
  return shape;
}

/// Whether several of the blocks in which a result is read need the same repeated value, which is
/// then worth caching. Those blocks are runs in C order, so they do unless only short last axes
/// repeat.
bool is_shared_by_blocks(const Shape& block) {
  constexpr std::int64_t short_run = 16 << 10;
  const auto first = std::ranges::find_if(block, [](std::int64_t size) { return size > 1; });
  return first == block.begin() || std::count(first, block.end(), 1) > 0 ||
         element_count(block) > short_run;
}

}  // namespace

void Term::for_each_input(const std::function<void(const TensorImpl&)>& visit) const {
  if (const auto* input = as<Input>()) visit(input->tensor.impl());
  if (const auto* unary = as<Unary>()) unary->operand.term().for_each_input(visit);
  if (const auto* binary = as<Binary>()) {
    binary->left.term().for_each_input(visit);
    binary->right.term().for_each_input(visit);
  }
}

Expression::Expression(const Tensor& tensor)
    : Expression(expression_of(
          {Term::Input{tensor}, tensor.impl().shared_shape(), precision_for(tensor.dtype())})) {
  if (!is_numeric(tensor.dtype()))
    throw invalid_argument("{} is no dtype to compute with", name_of(tensor.dtype()));
}

Expression::Expression(double number)
    : Expression(expression_of({number, std::make_shared<const Shape>()})) {}

const Shape& Expression::shape() const { return *term_->shape; }
DType Expression::precision() const { return term_->precision; }

std::optional<double> Expression::number() const {
  const auto* number = term_->as<double>();
  return number != nullptr && shape().empty() ? std::optional(*number) : std::nullopt;
}

Expression combine(BinaryOperation operation, const Expression& left, const Expression& right) {
  const Shape shape = broadcast_shape(left.shape(), right.shape());
  const auto* left_number = left.term().as<double>();
  const auto* right_number = right.term().as<double>();
  const bool commutes = operation == BinaryOperation::add || operation == BinaryOperation::multiply;
  const DType precision = std::max(left.precision(), right.precision());
  if (left_number != nullptr && right_number != nullptr)
    return in_precision(broadcast(result_of(operation, *left_number, *right_number), shape),
                        precision);
  // A number on the right needs no register.
  if (left_number != nullptr && commutes) return combine(operation, right, left);
  Term::Binary binary{operation, broadcast(left, shape), broadcast(right, shape)};
  const int for_left = binary.left.term().registers;
  const int for_right = right_number != nullptr ? 0 : binary.right.term().registers;
  const SharedShape shared = binary.left.term().shape;
  return expression_of({std::move(binary), shared, precision,
                        for_left == for_right ? for_left + 1 : std::max(for_left, for_right)});
}

Expression apply(UnaryOperation operation, const Expression& values) {
  Term term = values.term();
  if (const auto* number = term.as<double>()) {
    term.content = result_of(operation, *number);
  } else {
    term.content = Term::Unary{operation, values};
  }
  return expression_of(std::move(term));
}

Expression in_precision(const Expression& values, DType precision) {
  if (values.precision() == precision) return values;
  Term term = values.term();
  term.precision = precision;
  return expression_of(std::move(term));
}

Expression repeated(const Expression& values, const Shape& block, const Shape& shape) {
  check_shape(DType::float64, shape);
  const Shape& own = values.shape();
  bool fits = own.size() == shape.size() && block.size() == shape.size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits =
        block[axis] > 0 && (shape[axis] == 0 || own[axis] == divide_up(shape[axis], block[axis]));
  }
  if (!fits) {
    throw invalid_argument("shape {} does not have one value for each block of {} in shape {}",
                           to_string(own), to_string(block), to_string(shape));
  }
  if (own == shape) return values;
  Term term{0.0, std::make_shared<const Shape>(shape), values.precision()};
  if (const auto* number = values.term().as<double>()) {
    term.content = *number;
    return expression_of(std::move(term));
  }
  Shape sizes = block;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    sizes[axis] = std::clamp<std::int64_t>(shape[axis], 1, block[axis]);
  const Tensor tensor = as_tensor(values);
  term.content = Term::Input{is_shared_by_blocks(sizes) ? cached(tensor) : tensor, sizes};
  term.registers = 2;
  return expression_of(std::move(term));
}

Expression broadcast(const Expression& values, const Shape& shape) {
  if (values.shape() == shape) return values;
  if (broadcast_shape(values.shape(), shape) != shape) {
    throw invalid_argument("shape {} does not broadcast to {}", to_string(values.shape()),
                           to_string(shape));
  }
  Shape own = values.shape();
  own.insert(own.begin(), shape.size() - own.size(), 1);
  Shape block = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] != 1 || shape[axis] == 0) block[axis] = 1;
  }
  return repeated(reshaped(values, own), block, shape);
}

Expression permuted(const Expression& values, const AxisOrder& order) {
  return in_precision(permute(as_tensor(values), order), values.precision());
}

Expression transposed(const Expression& values) {
  AxisOrder order(values.shape().size());
  if (order.size() < 2)
    throw invalid_argument("shape {} has no two axes to swap", to_string(values.shape()));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return permuted(values, order);
}

Expression reshaped(const Expression& values, const Shape& shape) {
  if (values.shape() == shape) return values;
  const Tensor tensor = reshape(as_tensor(values), shape);
  Term term{Term::Input{tensor}, tensor.impl().shared_shape(), values.precision()};
  if (const auto* number = values.term().as<double>()) term.content = *number;
  return expression_of(std::move(term));
}

}  // namespace tensorgraft
