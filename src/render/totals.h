#pragma once

#include <cstdint>
#include <string>

#include "tensorgraft/checkpoint.h"

// What `ls`, `tree` and the report page show of an entry.

namespace tensorgraft {

struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  /// Strings are not parameters. A tied tensor that is `counted_already` adds only to `tensors`.
  static Totals of(const Entry& entry, bool counted_already);

  Totals& operator+=(const Totals& other);
};

/// The entry's role, partitions and ties in words. Empty for an ordinary weight.
std::string remarks_on(const Checkpoint& checkpoint, const Entry& entry);

}  // namespace tensorgraft
