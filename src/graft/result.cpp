#include "graft/result.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "checkpoint/lookup.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

/// The values for `box`, which extends `grown` along `axis`.
Tensor padding(const Decision& decision, const Tensor& grown, const Box& box, std::size_t axis) {
  const Tensor& target = decision.target->tensor;
  if (decision.fill == Fill::init) {
    if (target.has_values()) return slice(target, box);
    throw invalid_argument(
        "--fill init needs initial values, which a spec lacks. Use zeros or "
        "mean, or graft into a checkpoint");
  }
  if (decision.fill == Fill::zeros) return zeros(target.dtype(), box.size);
  if (!is_floating(target.dtype()) || grown.elements() == 0) {
    throw invalid_argument(
        "--fill mean needs floating values to take the mean of. Give this tensor "
        "another fill, as --fill GLOB=zeros");
  }
  return mean_along(grown, axis, box.size[axis]);
}

/// Puts each token's row in its new place, and the fill in the others.
Tensor moved_by_token(const Decision& decision, const Tensor& source) {
  const std::size_t axis = decision.token_axis;
  const TokenMoves& tokens = *decision.tokens;
  Shape shape = kept_shape(decision);
  shape[axis] = tokens.old_size();
  const Tensor old_rows = slice(source, whole(shape));
  shape[axis] = decision.target->tensor.shape()[axis];
  std::vector<std::int64_t> rows = tokens.old_rows(shape[axis]);
  if (tokens.shared() == shape[axis]) return gather(old_rows, std::move(rows), axis);
  for (std::int64_t row = 0; row < shape[axis]; ++row) {
    if (rows[row] < 0) rows[row] = tokens.old_size() + row;
  }
  const Tensor fill = padding(decision, old_rows, whole(shape), axis);
  return gather(concatenate(std::array{old_rows, fill}, axis), std::move(rows), axis);
}

Tensor resized(const Decision& decision, const Tensor& source) {
  return resize(decision.tokens ? moved_by_token(decision, source) : source,
                decision.target->tensor.shape(),
                [&](const Tensor& grown, const Box& added, std::size_t axis) {
                  return padding(decision, grown, added, axis);
                });
}

Tensor tensor_of(const Decision& decision) {
  const Tensor& target = decision.target->tensor;
  if (!decision.takes_source()) {
    return target.has_values() ? target : zeros(target.dtype(), target.shape());
  }
  const Tensor source = cast(decision.from(), target.dtype(), Overflow::fail);
  return decision.status == GraftStatus::resized ? resized(decision, source) : source;
}

}  // namespace

bool is_left_out(const Decision& decision) {
  const Entry& target = *decision.target;
  return !decision.takes_source() && !target.tensor.has_values() && target.role != Role::step;
}

Shape kept_shape(const Decision& decision) {
  Shape kept = decision.target->tensor.shape();
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    kept[axis] = std::min(kept[axis], decision.from().shape()[axis]);
  }
  if (decision.tokens) kept[decision.token_axis] = decision.tokens->shared();
  return kept;
}

Checkpoint result_of(const Plan& plan) {
  Traits traits = plan.target.traits();
  traits.notes.clear();
  if (traits.format.empty()) traits.format = plan.source.traits().format;
  std::vector<Entry> entries;
  entries.reserve(plan.decisions.size());
  for (const Decision& decision : plan.decisions) {
    if (is_left_out(decision)) {
      traits.partial |= !is_bookkeeping(*decision.target);
      continue;
    }
    Entry& entry = entries.emplace_back(*decision.target);
    entry.tensor = within_tensor(entry.name, [&] { return tensor_of(decision); });
    if (!entry.tensor.has_values()) traits.path = plan.source.traits().path;
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace tensorgraft
