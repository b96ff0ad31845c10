#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/pytree.h"
#include "io/damage.h"

// A tree as `flax.serialization` writes it, and as Orbax once did for its small values.

namespace tensorgraft::pytree {

/// msgpack has no magic number, so this asks that the first bytes lead down into a tree.
bool starts_like_msgpack(std::string_view head);

/// The leaves in the order of the file, up to any damage that hides the rest. None and empty
/// containers are no leaves. No array's bytes are needed for this.
std::vector<Leaf> read_msgpack(const SourcePtr& file, Damage& damage);

/// Where Orbax has put the array that this leaf stands for, if it is such a placeholder.
std::optional<std::string_view> placeholder_in(const Leaf& leaf);

}  // namespace tensorgraft::pytree
