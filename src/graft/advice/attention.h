#pragma once

#include <vector>

#include "checkpoint/attention.h"
#include "graft/globs.h"
#include "graft/plan.h"

// Flags for the order of the rows in attention layers.

namespace tensorgraft {

/// The restored tensors that make or normalise queries or keys, and whose rows no edit has moved.
Decisions unmoved_queries_and_keys(const Plan& plan);

/// The edits that put the sources of those into `layout`. Empty unless each of them can be.
Flags rotary_flags(const Plan& plan, RotaryLayout layout);

/// An option for each change of rotary layout that the settings neither decide nor rule out.
std::vector<Choice::Option> rotary_options(const Plan& plan);

}  // namespace tensorgraft
