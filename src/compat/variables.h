#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tensorgraft/graft.h"

// From the variables of a live TensorFlow model to the names that a checkpoint has for them.

namespace tensorgraft {

struct Variable {
  /// As TensorFlow gives it, such as "table/part_1/Adam:0".
  std::string name;
  /// Whether it is one part of a partitioned variable.
  bool is_slice;
};

struct VariableGroup {
  std::string name;
  /// Positions among the variables: one, or the parts in the order given.
  std::vector<std::size_t> members;
  bool is_sliced;
};

/// Throws invalid_argument when two variables have one name and are not both slices.
std::vector<VariableGroup> group_variables(std::span<const Variable> variables);

struct RestoreRules {
  std::vector<NamePair> map;
  /// A variable whose name holds any of these is left out.
  std::vector<std::string> filters;
  /// A leading scope to cut from the names that the map does not list.
  std::string scope;
};

/// What EasyRec's restore intends: the groups to restore, under their names in the checkpoint.
/// Throws invalid_argument when two want one name, which TensorFlow's assignment map cannot say.
std::vector<VariableGroup> groups_to_restore(std::span<const Variable> variables,
                                             const RestoreRules& rules);

}  // namespace tensorgraft
