#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

// The order in which layers run, as far as their names show it.

namespace tensorgraft::matching {

/// The places that a layer may have among others, both ends included.
struct Rank {
  std::size_t first;
  std::size_t last;
};

/// One for each path. Numbers show an order, and so do words: attention runs before its
/// feed-forward, and a query comes before its key.
std::vector<Rank> ranks_of(std::span<const std::string_view> paths);

}  // namespace tensorgraft::matching
