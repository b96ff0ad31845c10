#pragma once

#include <memory>
#include <vector>

#include "formats/pytree.h"
#include "formats/rewriter.h"

namespace tensorgraft::flax {

/// The extras of a Flax file, whose `leaves` gave the `entries`.
ExtrasPtr original_of(SourcePtr file, std::vector<pytree::Leaf> leaves,
                      std::span<const Entry> entries);

}  // namespace tensorgraft::flax
