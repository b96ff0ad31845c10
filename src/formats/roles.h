#pragma once

#include <span>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// Gives roles by the naming habits of optimizers, for files that record no more than names.
/// Anything in doubt stays a weight.
void infer_roles_from_names(std::span<Entry> entries);

}  // namespace tensorgraft
