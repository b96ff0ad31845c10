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
  /// The source that the first of them would get.
  std::string example_source;
};

/// Looks for a few renames, each of which turns several unused names into missing ones and changes
/// no name that is in use. They are to be applied in order, after the user's own edits.
std::vector<SuggestedRename> suggest_renames(const Plan& plan);

}  // namespace tensorgraft
