#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "match/pairing/pair.h"

namespace tensorgraft::matching {

/// Something to find a counterpart for: a layer, its bias alone, layers to fuse, or a stack.
struct Unit {
  Part part;
  /// That of its first layer, below the scope.
  std::string_view path;
  /// Empty for layers to fuse, which have no one name.
  std::string key;
  Meaning meaning;
  std::int64_t elements = 0;
  /// Whether only its number says that it is a gate or an up projection.
  bool has_assumed_role = false;

  const Layer& layer() const { return *part.layers[0]; }
  bool is_single() const { return part.layers.size() == 1; }
  /// Whether it is the bias of a layer that has a free weight too.
  bool is_attached() const { return part.leaf == Leaf::bias && layer().at(Leaf::weight).is_free(); }
  bool is_free() const;
};

/// The free units of `scope`. Stacks and lone biases are made only if `other` may have use for
/// them.
std::vector<Unit> units_of(const Scope& scope, const Scope& other);

}  // namespace tensorgraft::matching
