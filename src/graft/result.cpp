#include "graft/result.h"

#include <algorithm>
#include <array>

#include "base/box.h"
#include "base/errors.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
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
Entry moved_by_token(const Decision& decision, const Entry& source) {
  const std::size_t axis = decision.token_axis;
  const TokenMoves& tokens = *decision.tokens;
  const Shape& wanted = decision.target->tensor.shape();
  Shape shape = source.tensor.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = std::min(shape[i], wanted[i]);
  shape[axis] = tokens.old_size();
  const Entry old_rows = resize(source, shape);
  shape[axis] = wanted[axis];
  std::vector<std::int64_t> rows = tokens.old_rows(shape[axis]);
  if (tokens.shared() == shape[axis])
    return reordered(old_rows, gather(old_rows.tensor, std::move(rows), axis));
  for (std::int64_t row = 0; row < shape[axis]; ++row) {
    if (rows[row] < 0) rows[row] = tokens.old_size() + row;
  }
  const Tensor fill = padding(decision, old_rows.tensor, whole(shape), axis);
  shape[axis] -= tokens.shared();
  return reordered(
      old_rows, gather(concatenate(std::array{old_rows.tensor, fill}, axis), std::move(rows), axis),
      element_count(shape));
}

/// The source, with the target's dtype and shape.
Entry fitted_source(const Decision& decision) {
  const Tensor& target = decision.target->tensor;
  Entry source = cast(decision.unresized_source(), target.dtype(), Overflow::fail);
  if (decision.status != GraftStatus::resized) return source;
  return resize(decision.tokens ? moved_by_token(decision, source) : std::move(source),
                target.shape(), [&](const Tensor& grown, const Box& added, std::size_t axis) {
                  return padding(decision, grown, added, axis);
                });
}

/// The target's name and facts, with the values that the decision gives it and their lineage.
Entry entry_of(const Decision& decision) {
  Entry entry = *decision.target;
  if (!decision.takes_source()) {
    if (!entry.tensor.has_values())
      entry.tensor = zeros(entry.tensor.dtype(), entry.tensor.shape());
    return entry;
  }
  const Entry source = fitted_source(decision);
  entry.tensor = source.tensor;
  const bool is_plain = !source.lineage && source.origin.view() == entry.origin.view();
  entry.lineage = is_plain ? nullptr : std::make_shared<const Lineage>(Lineage{regions_of(source)});
  if (facts_of(source).is_piece) change_facts(entry, [](Facts& facts) { facts.is_piece = true; });
  return entry;
}

}  // namespace

bool is_left_out(const Decision& decision) {
  const Entry& target = *decision.target;
  return !decision.takes_source() && !target.tensor.has_values() && target.role != Role::step;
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
    const Entry& entry = entries.emplace_back(
        within_tensor(decision.target->name, [&] { return entry_of(decision); }));
    if (!entry.tensor.has_values()) traits.path = plan.source.traits().path;
  }
  return Checkpoint(std::move(entries), std::move(traits));
}

}  // namespace tensorgraft
