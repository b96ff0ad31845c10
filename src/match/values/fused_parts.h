#pragma once

#include <optional>
#include <vector>

#include "match/model/step.h"
#include "match/values/value_index.h"

namespace tensorgraft::matching {

/// Weights whose values lie end to end in one tensor, as queries, keys and values do in `qkv`.
struct FusedParts {
  std::size_t axis;
  std::vector<Weight*> weights{};
  /// For each weight: its size along that axis, and the transpose that it needs, if any.
  Shape sizes{};
  std::vector<Steps> transposes{};
};

/// Looks among the `others` that `is_open` accepts for two or more that fill a vector or a matrix.
std::optional<FusedParts> find_fused_parts(const Tensor& whole, const ValueIndex& others,
                                           const WeightFilter& is_open);

}  // namespace tensorgraft::matching
