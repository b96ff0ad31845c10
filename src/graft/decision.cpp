#include "graft/decision.h"

#include <algorithm>

#include "checkpoint/lineage.h"
#include "match/model/dtypes.h"

namespace tensorgraft {

const Entry& Decision::unresized_source() const {
  const bool was_resized = source->lineage && source->lineage->unresized;
  return was_resized && source->tensor.shape() == target->tensor.shape()
             ? *source->lineage->unresized
             : *source;
}

Shape Decision::shape() const {
  Shape shape = target->tensor.shape();
  if (takes_length) shape[0] = size(0);
  return shape;
}

bool Decision::has_tokens(std::size_t axis) const {
  return axis_of(*target, axis).kind == Axis::Kind::tokens ||
         axis_of(unresized_source(), axis).kind == Axis::Kind::tokens;
}

void Decision::move_axis(std::size_t axis, IndexMapPtr map, bool is_proven) {
  axes.resize(target->tensor.shape().size());
  axes[axis] = {map && map->is_identity() ? nullptr : std::move(map), is_proven};
}

std::int64_t Decision::added(std::size_t axis) const {
  const IndexMap* map = map_of(axis);
  return std::max<std::int64_t>(size(axis) - (map != nullptr ? map->kept() : from().shape()[axis]),
                                0);
}

bool can_resize(const Tensor& from, const Tensor& to) {
  return from.shape().size() == to.shape().size() && to.dtype() != DType::variant &&
         !from.impl().has_scales();
}

void Decision::keep(Cause why, std::string by_flag) {
  cause = why;
  flag = std::move(by_flag);
}

void Decision::settle() {
  const Tensor& old = from();
  status = GraftStatus::mismatch;
  if (!are_interchangeable(old.dtype(), target->tensor.dtype())) cause = Cause::dtype;
  if (cause == Cause::none && !has_paired_axes()) cause = Cause::shape;
  bool changes = false;
  for (std::size_t axis = 0; cause == Cause::none && axis < old.shape().size(); ++axis) {
    if (old.shape()[axis] == size(axis) && map_of(axis) == nullptr) continue;
    changes = true;
    if (!(may_resize || is_proven(axis)) || !can_resize(old, target->tensor)) cause = Cause::shape;
  }
  if (cause != Cause::none) return;
  if (changes) axes.resize(old.shape().size());
  const bool is_padded = padded_elements(unresized_source()) > 0;
  status = changes || is_padded ? GraftStatus::resized : GraftStatus::restored;
}

void Decision::follow(const Decision& leader) {
  may_resize |= leader.status == GraftStatus::resized || &from() != &source->tensor;
  if (from().shape() == leader.from().shape() &&
      target->tensor.shape() == leader.target->tensor.shape()) {
    axes = leader.axes;
    source_mod_parts = leader.source_mod_parts;
    target_mod_parts = leader.target_mod_parts;
  } else if (!from().shape().empty() && std::ranges::any_of(leader.axes, [](const AxisMove& axis) {
               return axis.map != nullptr;
             })) {
    cause = Cause::shape;
  }
  settle();
  fill = target->role == Role::slot ? Fill::init : leader.fill;
  for (AxisMove& axis : axes) {
    if (target->role == Role::slot) axis.fill = Fill::init;
  }
}

}  // namespace tensorgraft
