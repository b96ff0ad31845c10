#pragma once

#include "graft/plan.h"

namespace tensorgraft {

/// The target with the source's values in it, less the tensors of a spec that get none.
Checkpoint result_of(const Plan& plan);

/// Whether a tensor has neither a source nor a value of its own.
bool is_left_out(const Decision& decision);

}  // namespace tensorgraft
