#include "graft/result.h"

#include <algorithm>

#include "base/errors.h"
#include "tensor/kinds.h"
#include "tensor/lookup.h"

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

/// Cuts each axis that is too long, and then pads each that is too short.
Tensor resized(const Decision& decision, const Tensor& source) {
  const Shape& shape = decision.target->tensor.shape();
  Tensor grown = slice(source, whole(kept_shape(decision)));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Box added = whole(grown.shape());
    added.start[axis] = added.size[axis];
    added.size[axis] = shape[axis] - added.start[axis];
    if (added.size[axis] == 0) continue;
    Shape larger = grown.shape();
    larger[axis] = shape[axis];
    grown = mosaic(
        grown.dtype(), larger,
        {{Shape(shape.size()), grown}, {added.start, padding(decision, grown, added, axis)}});
  }
  return grown;
}

Tensor tensor_of(const Decision& decision) {
  const Tensor& target = decision.target->tensor;
  if (!decision.takes_source()) {
    return target.has_values() ? target : zeros(target.dtype(), target.shape());
  }
  const Tensor source = cast(decision.source->tensor, target.dtype(), Overflow::fail);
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
    kept[axis] = std::min(kept[axis], decision.source->tensor.shape()[axis]);
  }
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
