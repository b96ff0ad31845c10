#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgraft::embeddings {

/// The ids of some rows of one table: all numbers, or all strings.
struct RowIds {
  std::vector<std::int64_t> numbers{};
  std::vector<std::string> tokens{};

  /// The numbers from `first` up to `end`.
  static RowIds counting(std::int64_t first, std::int64_t end);

  std::size_t size() const { return numbers.size() + tokens.size(); }
  /// The ids from index `first` up to `end`.
  RowIds slice(std::size_t first, std::size_t end) const;
  /// Id `i`, for a message.
  std::string shown(std::size_t i) const;

  /// The hash of id `i`, by which a key-value table's index and digests are sorted. Places are
  /// spread evenly over 64 bits. Two numbers never share a place, and two strings hardly ever do.
  std::uint64_t place(std::size_t i) const;
};

/// Which of `count` equal ranges of all places holds `place`.
inline std::size_t range_of_place(std::uint64_t place, std::size_t count) {
  return static_cast<std::size_t>((static_cast<__uint128_t>(place) * count) >> 64);
}

}  // namespace tensorgraft::embeddings
