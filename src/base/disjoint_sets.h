#pragma once

#include <cstddef>
#include <vector>

namespace tensorgraft {

/// Items, numbered from 0, in sets that can only be merged.
class DisjointSets {
 public:
  /// A new item in a set of its own.
  std::size_t add() { return parents_.emplace_back(parents_.size()); }

  /// The item that stands for a set, until that is next joined.
  std::size_t root_of(std::size_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  /// The root of `a` stands for both sets.
  void join(std::size_t a, std::size_t b) {
    const std::size_t root = root_of(a);
    parents_[root_of(b)] = root;
  }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace tensorgraft
