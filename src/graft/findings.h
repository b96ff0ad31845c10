#pragma once

#include <string>
#include <vector>

#include "graft/inference.h"
#include "graft/plan.h"

namespace tensorgraft {

/// Tensors that share a status and a cause. All text is printable.
struct Finding {
  GraftStatus status;
  /// How many tensors it covers, their slots included.
  std::size_t tensors;
  /// A name, or a pattern that covers the names.
  std::string label;
  std::string cause;
  /// Why the match is sure of their sources, for missing tensors that have any.
  std::string evidence{};
};

/// Groups the tensors that are not plain copies by cause. `inference` may be null.
std::vector<Finding> findings_of(const Plan& plan, const Inference* inference);

/// Why a tensor has its status, with the sources that an inference sees for a missing one. Empty
/// for a plain copy.
std::string detail_of(const Decision& decision, const Inference* inference = nullptr);

/// The unused source tensors that no tensor of the target accounts for, by its name or as a
/// mismatch.
std::vector<const Entry*> unplaced_sources(const Plan& plan);
/// Their names. With `trained_only`, just the floating weights among them.
std::vector<std::string> unplaced_names(const Plan& plan, bool trained_only);

inline bool is_unsettled(const Decision* decision) {
  return decision->status == GraftStatus::missing || decision->status == GraftStatus::mismatch;
}

/// Whether this is a slot with the status of its variable, which the report counts with that.
bool follows_its_variable(const Decision& decision);

}  // namespace tensorgraft
