#pragma once

#include <vector>

#include "match/choice.h"
#include "match/scope.h"

namespace tensorgraft::matching {

/// What is matched as one: a layer's free weights, or those of projections that the other side has
/// fused, such as query, key and value.
struct Unit {
  std::vector<Layer*> layers;
  Option option;
  /// The first free leaf.
  Leaf leaf;
  /// Of that leaf, with the outputs of all layers added up.
  Shape signature;

  bool is_free() const;
  std::vector<Weight*> weights(Leaf which) const;
};

/// One for each layer with a free weight, then one for each set that might be fused.
std::vector<Unit> units_of(const Scope& scope);

}  // namespace tensorgraft::matching
