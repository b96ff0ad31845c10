#pragma once

#include <cstdint>
#include <string>

#include "tensorgraft/checkpoint.h"

// What `ls` and `tree` both say of an entry.

namespace tensorgraft {

struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  /// Strings are no parameters, and a tied tensor that was `counted_already` adds only its name.
  static Totals of(const Entry& entry, bool counted_already);

  Totals& operator+=(const Totals& other);
};

/// Its role, partitions and ties, where they are not the ordinary ones.
std::string remarks_on(const Checkpoint& checkpoint, const Entry& entry);

}  // namespace tensorgraft
