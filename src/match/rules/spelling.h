#pragma once

#include <span>
#include <string_view>

#include "match/rules/rewriter.h"

namespace tensorgraft::matching {

/// One of the rewriter's names, and the name of its target.
struct Renaming {
  std::size_t id;
  std::string_view target;
  bool is_bare;
};

/// Adds the rules that change all names alike, such as `/` to `.` or `kernel` to `weight`. They
/// come first, so that fewer renames remain.
void respell(Rewriter& names, std::span<const Renaming> renamings, const Checkpoint& source,
             const Checkpoint& target);

}  // namespace tensorgraft::matching
