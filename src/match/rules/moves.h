#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "match/layout/link.h"
#include "match/rules/rewriter.h"

// From links and their steps to the rewriter's tasks.

namespace tensorgraft::matching {

/// A link, or its share for one member of a stack, in the rewriter's terms.
struct Move {
  const Link* link;
  std::vector<std::size_t> from{};
  /// Empty for a member that keeps its name until it is stacked.
  std::vector<std::string_view> to{};
};

Move move_of(const Link& link, const Checkpoint& source);

/// The rename, the join or the cut that gives a move's tensors their new names.
Task task_of(const Move& move, const Rewriter& names);
Task task_for(const Step& step, std::size_t id, std::string_view evidence);

/// A name that neither side has, for a source tensor that is in the way.
std::string aside_name(std::string_view name, const Rewriter& names, const Checkpoint& target);

}  // namespace tensorgraft::matching
