#pragma once

#include <string>
#include <vector>

#include "tensorgraft/graft.h"

namespace tensorgraft {

/// The two sides, made ready for a plan that carries on training.
struct ResumedRun {
  /// After the options' edits.
  Checkpoint source;
  Checkpoint target;
  /// For the report.
  std::vector<std::string> notes{};
  /// Weights of one shape that are treated differently, though only their order tells their states
  /// apart.
  std::vector<std::string> unsure{};
};

/// Where optimizers know their parameters by position, the source's slots are linked to their
/// weights before the edits, and so follow them. The target gets a slot for each that will come
/// over, and the source's scheduler and counters in its extras. Slots that have names need none of
/// this.
ResumedRun prepare_to_resume(const Checkpoint& source, const Checkpoint& target,
                             const GraftOptions& options);

/// The line of the report that lists what `--resume` carries over besides tensors.
std::string taken_note(const std::vector<std::string>& names);

}  // namespace tensorgraft
