#pragma once

#include <string>
#include <vector>

#include "graft/plan.h"

namespace tensorgraft {

/// The ways in which a plan may be complete and still not what the user wants.
std::vector<std::string> warnings_about(const Plan& plan);

}  // namespace tensorgraft
