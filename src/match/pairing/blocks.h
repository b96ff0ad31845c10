#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "match/pairing/clues.h"

namespace tensorgraft::matching {

struct BlockPair {
  Sides<Scope> scopes;
  /// Equal for blocks that differ only in their prefix.
  Sides<std::uint64_t> templates;
  /// Why the two may not correspond. Empty when the pair is sure.
  std::string doubt;
};

/// Aligns the runs of numbered blocks in two scopes, such as `layers.{i}` and
/// `stages.{i}.blocks.{j}`, at whichever depth explains most.
std::vector<BlockPair> pair_blocks(const Sides<Scope>& scopes);

}  // namespace tensorgraft::matching
