#pragma once

#include "tensorgraft/diff.h"

namespace tensorgraft {

/// Sorts the tensors whose names only one checkpoint has into Diff::renamed, Diff::only_a and
/// Diff::only_b. Two are a rename when they have the same content, and no other of them has it.
void pair_renamed(const Checkpoint& a, const Checkpoint& b, const JobOptions& job, Diff& result);

}  // namespace tensorgraft
