#pragma once

#include "graft/plan.h"

// Weights that an exporter has changed: transposed, or with a batch norm folded into them.

namespace tensorgraft {

/// Transposes each source matrix whose place in the target is known by a label, and which only one
/// of the two sides stores with its inputs first.
Checkpoint with_matrices_oriented(const Checkpoint& source, const Checkpoint& target);

/// Adds the doubts about constants, folded batch norms, and square matrices that the user has
/// paired.
void doubt_exported_weights(Plan& plan, const JobOptions& job);

}  // namespace tensorgraft
