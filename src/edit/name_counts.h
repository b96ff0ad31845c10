#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorgraft {

/// Counts names by their hashes, so that an edit checks only the names that it changes.
class NameCounts {
 public:
  explicit NameCounts(std::size_t names) : cells_(std::bit_ceil((4 * names) + 4)) {}

  /// True when the name, or very rarely another of the same hash, is there already.
  bool add(std::string_view name) {
    if (2 * used_ >= cells_.size()) rebuild();
    return cell_of(hash_of(name)).count++ > 0;
  }

  void remove(std::string_view name) { --cell_of(hash_of(name)).count; }

 private:
  struct Cell {
    /// 0 when the cell was never used.
    std::uint64_t hash : 40;
    std::uint64_t count : 24;
  };

  static std::uint64_t hash_of(std::string_view name) {
    return (std::hash<std::string_view>()(name) >> 25U) + 1;
  }

  Cell& cell_of(std::uint64_t hash) {
    for (std::size_t place = hash;; ++place) {
      Cell& cell = cells_[place & (cells_.size() - 1)];
      if (cell.hash == 0) {
        cell.hash = hash;
        ++used_;
      }
      if (cell.hash == hash) return cell;
    }
  }

  /// Makes room, and forgets the names that are gone.
  void rebuild() {
    std::vector<Cell> old = std::move(cells_);
    std::erase_if(old, [](const Cell& cell) { return cell.count == 0; });
    *this = NameCounts(old.size());
    for (const Cell& cell : old) cell_of(cell.hash).count = cell.count;
  }

  std::vector<Cell> cells_;
  std::size_t used_ = 0;
};

}  // namespace tensorgraft
