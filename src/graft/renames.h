#pragma once

#include <string>
#include <vector>

#include "graft/plan.h"

namespace tensorgraft {

/// An edit that would give missing tensors a source.
struct SuggestedRename {
  /// As typed on the command line.
  std::string flags;
  std::vector<const Decision*> settles;
  /// For each of those, the decision after the rename: it may still be a mismatch.
  std::vector<Decision> outcomes;
};

/// Looks for a few renames, each of which turns several unused names into missing ones and changes
/// no name that is in use, and takes none that another tensor has. They are to be applied in order,
/// after the user's own edits.
std::vector<SuggestedRename> suggest_renames(const Plan& plan);

}  // namespace tensorgraft
