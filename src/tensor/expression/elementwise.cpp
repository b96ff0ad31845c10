// The lazy tensor of an expression's values.

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "kernels/numbers.h"
#include "tensor/expression/block.h"
#include "tensor/expression/rounding.h"
#include "tensor/kinds.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

/// The tensor that an expression is, if it has no arithmetic.
const Tensor* plain_input(const Expression& values) {
  const auto* input = values.term().as<Term::Input>();
  return input != nullptr && input->block.empty() ? &input->tensor : nullptr;
}

class ElementwiseTensor final : public TensorImpl {
 public:
  ElementwiseTensor(const Expression& values, DType dtype, const Rounding& rounding)
      : TensorImpl(dtype, values.term().shape),
        values_(values),
        is_cast_(plain_input(values) != nullptr && is_floating(plain_input(values)->dtype()) &&
                 is_floating(dtype)),
        working_(is_cast_ ? plain_input(values)->dtype() : values.precision()),
        rounder_(values_, working_, part_of(dtype), rounding) {
    values.term().for_each_input([&](const TensorImpl& input) {
      has_values_ &= input.has_values();
      access_ = access_ | input.access();
      if (is_cast_ || part_of(input.dtype()) != working_)
        stored_bytes_ = std::max(stored_bytes_, input.cell_bytes());
    });
  }

  const Expression& values() const { return values_; }

  bool has_values() const override { return has_values_; }
  Access access() const override { return access_; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    values_.term().for_each_input([&](const TensorImpl& input) { input.for_each_extent(visit); });
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    working_ == DType::float32 ? read_in<float>(box, out, worker)
                               : read_in<double>(box, out, worker);
  }

 private:
  /// The numbers in one cell.
  std::int64_t parts() const { return is_complex(dtype()) ? 2 : 1; }

  /// Divides one scratch into the registers and the room for an input's stored values.
  template <typename Number>
  void read_in(const Box& box, const Window& out, Worker& worker) const {
    const Worker::Scratch memory(worker, access_);
    const std::int64_t registers = is_cast_ ? 0 : values_.term().registers;
    std::int64_t cells = memory.size() / ((registers * parts() * sizeof(Number)) + stored_bytes_);
    // Whole vector registers keep every array aligned.
    cells -= cells > 64 ? cells % 16 : 0;
    auto* const numbers = reinterpret_cast<Number*>(memory.data());
    auto* const stored = reinterpret_cast<std::byte*>(numbers + (registers * parts() * cells));
    const std::int64_t working_bytes = parts() * info(working_).cell_bytes;
    const BlockGrid grid(box.size, cells);
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      const Box own = shifted_by(block, box.start);
      if (is_cast_) {
        read_dense(plain_input(values_)->impl(), own, stored, worker);
      } else {
        compute(BlockEvaluation<Number>(own, parts(), numbers, parts() * cells, stored, worker),
                worker);
      }
      convert_block(block, out, cell_bytes(), worker,
                    [&](std::int64_t first, std::int64_t count, std::byte* to) {
                      rounder_.round(memory.data() + (first * working_bytes), to, count * parts(),
                                     worker);
                    });
    }
  }

  template <typename Number>
  void compute(BlockEvaluation<Number> evaluation, Worker& worker) const {
    using Mode = BlockEvaluation<Number>::Mode;
    const Term& term = values_.term();
    const bool is_integral = is_plain_integer(dtype());
    const std::span<Number> values =
        evaluation.compute(term, is_integral ? Mode::integers : Mode::values);
    if (is_integral || arithmetic<Number>().are_finite(values.data(), values.size())) return;
    // Inf and NaN are rare, so the block is computed twice more to learn where they came from.
    std::vector<bool> had_finite_inputs;
    for (const Number mark : evaluation.compute(term, Mode::finiteness))
      had_finite_inputs.push_back(mark == 0);
    evaluation.compute(term, Mode::values);
    std::uint64_t undefined = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (had_finite_inputs[i] && !std::isfinite(values[i])) ++undefined;
      // Processors differ in the sign that they give a NaN.
      if (std::isnan(values[i])) values[i] = std::numeric_limits<Number>::quiet_NaN();
    }
    rounder_.report_undefined(undefined, worker);
  }

  Expression values_;
  /// A cast rounds straight from the stored values.
  bool is_cast_;
  /// The dtype of the values before they are rounded.
  DType working_;
  Rounder rounder_;
  bool has_values_ = true;
  Access access_;
  /// The widest cell of the inputs that cannot be read straight into a register.
  std::int64_t stored_bytes_ = 0;
};

}  // namespace

Tensor evaluate(const Expression& values, DType dtype, const Rounding& rounding) {
  if (const Tensor* input = plain_input(values); input != nullptr && input->dtype() == dtype)
    return *input;
  const bool needs_float64 = is_plain_integer(dtype) || part_of(dtype) == DType::float64;
  return make_tensor<ElementwiseTensor>(
      needs_float64 ? in_precision(values, DType::float64) : values, dtype, rounding);
}

Tensor as_tensor(const Expression& values) {
  const Tensor* input = plain_input(values);
  return input != nullptr ? *input : evaluate(values, values.precision(), {Overflow::fail});
}

Expression before_rounding(const Tensor& tensor) {
  const auto* rounded = dynamic_cast<const ElementwiseTensor*>(&tensor.impl());
  return rounded != nullptr ? rounded->values() : tensor;
}

}  // namespace tensorgraft
