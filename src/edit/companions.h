#pragma once

#include <string_view>

#include "checkpoint/facts.h"

namespace tensorgraft {

/// Whether the entry is a companion without which its weight's values mean something else.
inline bool gives_meaning(const Entry& entry) {
  return !entry.variable.empty() && leader_of(entry).empty();
}

/// Entry::variable of an orphan: a companion whose weight has been dropped. It stays until the last
/// edit, so that a later one may still drop it, or make a weight of it.
inline constexpr std::string_view dropped_weight{"\0dropped", 8};

inline bool is_orphan(const Entry& entry) { return entry.variable == dropped_weight; }

/// For an error about a slot that cannot follow its weight.
inline constexpr std::string_view hint_to_drop_slots =
    "--drop-optimizer, given first, leaves slots out";

}  // namespace tensorgraft
