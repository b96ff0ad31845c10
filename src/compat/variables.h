#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tensorgraft/graft.h"

// Maps the variables of a live TensorFlow model to their names in a checkpoint.

namespace tensorgraft {

struct Variable {
  /// As TensorFlow gives it, such as "table/part_1/Adam:0".
  std::string name;
  /// Whether it is one part of a partitioned variable.
  bool is_slice;
};

struct VariableGroup {
  std::string name;
  /// Indices into the variables: one for a whole variable, or those of its slices in order.
  std::vector<std::size_t> members;
  bool is_sliced;
};

/// Throws invalid_argument when two variables have one name and are not both slices.
std::vector<VariableGroup> group_variables(std::span<const Variable> variables);

struct RestoreRules {
  std::vector<NamePair> map;
  /// A variable whose name contains any of these strings is left out.
  std::vector<std::string> filters;
  /// A leading scope to cut from the names that the map does not list.
  std::string scope;
};

/// The groups that EasyRec's restore would load, under their names in the checkpoint. Throws
/// invalid_argument when two map to one name, which TensorFlow's assignment map cannot express.
std::vector<VariableGroup> groups_to_restore(std::span<const Variable> variables,
                                             const RestoreRules& rules);

}  // namespace tensorgraft
