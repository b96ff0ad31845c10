#pragma once

#include <span>
#include <string_view>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// Whether one segment of a name is like `Adam_1` or `optimizer`.
bool names_optimizer(std::string_view segment);

/// Gives roles by the naming habits of optimizers, for files that record no more than names.
/// Anything in doubt stays a weight.
void infer_roles_from_names(std::span<Entry> entries);

}  // namespace tensorgraft
