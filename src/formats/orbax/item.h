#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/pytree.h"
#include "io/damage.h"
#include "io/path.h"

// An item is one tree in one folder. A step of a run has one or several.

namespace tensorgraft::orbax {

inline constexpr std::string_view tree_metadata_name = "_METADATA";
/// Old versions kept the tree and its small values in a msgpack file of this name.
inline constexpr std::string_view aggregate_name = "checkpoint";

bool is_item(const Path& folder);

/// What the items of a step have given so far.
struct Items {
  std::vector<pytree::Leaf> leaves;
  /// The size of the files that the arrays lie in.
  std::uint64_t file_bytes = 0;
  std::vector<std::string> notes;
};

/// Adds the leaves of one item, below the node `prefix`. If its save was not finished, a missing
/// chunk never stands for zeros.
void read_item(const Path& folder, const std::string& prefix, bool is_finished, Items& items,
               Damage& damage);

/// Whether its tree has any array. A damaged item may have.
bool holds_arrays(const Path& folder);

}  // namespace tensorgraft::orbax
