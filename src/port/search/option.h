#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tensorgraft::porting {

/// One answer to a question of the search.
struct Option {
  /// How unlikely it is: 1 for a common difference between models, 4 for a rare one.
  double cost = 0;
  /// Identifies the answer. The like answer in another block has the same label.
  std::uint64_t label = 0;
  /// Not 0 for a layout that rotates: the label of the one that it would be otherwise.
  std::uint64_t unrotated = 0;
};

/// The search tries no combination of options that costs more.
inline constexpr double highest_cost = 15;

template <typename Derived>
void sort_by_cost(std::vector<Derived>& options) {
  std::ranges::stable_sort(options, {}, &Option::cost);
}

}  // namespace tensorgraft::porting
