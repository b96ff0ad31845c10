#pragma once

#include <string>

#include "graft/plan.h"

namespace tensorgraft {

std::string text_report(const Graft& graft, const Plan& plan, bool colored);
std::string json_report(const Graft& graft, const Plan& plan);

}  // namespace tensorgraft
