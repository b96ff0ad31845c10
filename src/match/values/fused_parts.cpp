#include "match/values/fused_parts.h"

#include <algorithm>

#include "tensor/kinds.h"

namespace tensorgraft::matching {
namespace {

constexpr std::size_t most_parts = 16;

/// Adds to `parts` the weight whose values start at `offset` in `whole`. False if there is none.
bool add_part(const Tensor& whole, std::int64_t offset, const ValueIndex& others,
              const WeightFilter& is_open, FusedParts& parts) {
  const Shape& shape = whole.shape();
  const std::size_t axis = parts.axis;
  Box corner{Shape(shape.size(), 0), Shape(shape.size(), 1)};
  corner.start[axis] = offset;
  const double first = values_in(whole, corner)[0];
  const auto may_be_part = [&](const Weight& part) {
    return is_open(part) && part.shape().size() == shape.size() &&
           part.entry->tensor.elements() < whole.elements() &&
           std::ranges::count(parts.weights, &part) == 0 &&
           (parts.weights.empty() || part.dtype() == parts.weights[0]->dtype());
  };
  for (Weight* part : others.starting_with(first, whole.dtype(), may_be_part)) {
    // A matrix is tried as it is and transposed, and a vector only as it is.
    for (std::size_t transposes = 0; transposes < shape.size(); ++transposes) {
      const Steps steps(transposes, permute_step({1, 0}));
      const Tensor tensor = with_steps(part->entry->tensor, steps);
      const std::int64_t size = tensor.shape()[axis];
      if (offset + size > shape[axis] ||
          tensor.elements() / size != whole.elements() / shape[axis] ||
          compare_samples(slice_along(whole, axis, offset, size), tensor) != Likeness::same)
        continue;
      parts.weights.push_back(part);
      parts.sizes.push_back(size);
      parts.transposes.push_back(steps);
      return true;
    }
  }
  return false;
}

}  // namespace

std::optional<FusedParts> find_fused_parts(const Tensor& whole, const ValueIndex& others,
                                           const WeightFilter& is_open) {
  const Shape& shape = whole.shape();
  if (shape.size() > 2) return std::nullopt;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    FusedParts parts{axis};
    std::int64_t offset = 0;
    while (offset < shape[axis] && parts.weights.size() < most_parts &&
           add_part(whole, offset, others, is_open, parts))
      offset += parts.sizes.back();
    if (offset == shape[axis] && parts.weights.size() > 1) return parts;
  }
  return std::nullopt;
}

}  // namespace tensorgraft::matching
