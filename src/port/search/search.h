#pragma once

#include "port/search/trial.h"

namespace tensorgraft::porting {

/// Runs trials until one agrees with the reference, or none gets further. Adds their number to
/// `trials`. The port then holds the weights of the outcome, as far as that came.
Outcome search(Problem& problem, std::size_t& trials);

}  // namespace tensorgraft::porting
