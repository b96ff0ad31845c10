#pragma once

#include <span>
#include <string>
#include <vector>

#include "graft/plan.h"
#include "graft/renames.h"

namespace tensorgraft {

/// The remedy of last resort.
inline constexpr std::string_view partial_flag = "--partial";

/// Tensors that share a status and a cause. All text is printable.
struct Finding {
  GraftStatus status;
  /// Slots that follow these variables are counted in.
  std::size_t tensors;
  /// A name, or a pattern that covers the names.
  std::string label;
  std::string cause;
  /// Flags that together would settle it, if we looked for any.
  std::vector<std::string> remedies{};
};

/// All that is not a plain copy, grouped by cause, in the target's order. What one of
/// `renames` settles is one finding.
std::vector<Finding> findings_of(const Plan& plan, std::span<const SuggestedRename> renames);

/// Why a tensor has its status. Empty for a plain copy.
std::string detail_of(const Decision& decision);

/// A short pattern, or a list, that stands for these names.
std::string label_for(std::span<const std::string> names, char separator);

}  // namespace tensorgraft
