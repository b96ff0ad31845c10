#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "match/pairing/blocks.h"

namespace tensorgraft::matching {

/// What the sure pairs of one block say of the others.
struct Precedents {
  /// For a hash of two runs and a path below a block of the source: the paths that it went to.
  std::map<std::pair<std::uint64_t, std::string_view>, std::set<std::string_view>> paths;
  /// Sizes of the source, each with what it has become. A changed width is one fact.
  std::set<std::pair<std::int64_t, std::int64_t>> sizes;
};

/// Assigns the free layers of two scopes to each other. It takes the pairs whose margin is wide,
/// scores the rest again in their light, and so on; what stays open becomes candidates. `blocks`
/// are those that are paired within the scopes.
void pair_layers(const Sides<Scope>& scopes, std::span<const BlockPair> blocks,
                 Precedents& precedents, Pairs& pairs);

}  // namespace tensorgraft::matching
