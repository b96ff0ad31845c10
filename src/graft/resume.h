#pragma once

#include <utility>

#include "tensorgraft/graft.h"

namespace tensorgraft {

/// The edited source and the target, made ready for a plan that carries on training.
///
/// Where optimizers know their parameters by position, the source's slots are linked to their
/// weights before the edits, and so follow them. The target gets a slot for each that will come
/// over, and the source's scheduler and counters in its extras. Slots that have names need none of
/// this.
std::pair<Checkpoint, Checkpoint> prepare_to_resume(const Checkpoint& source,
                                                    const Checkpoint& target,
                                                    const GraftOptions& options);

}  // namespace tensorgraft
