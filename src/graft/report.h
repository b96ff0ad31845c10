#pragma once

#include <cstdint>
#include <string>

#include "graft/plan.h"

namespace tensorgraft {

/// What `--auto` did for a plan.
enum class Inference : std::uint8_t { not_asked, found_no_rules, applied_rules };

std::string text_report(const Graft& graft, const Plan& plan, Inference inference, bool colored);
std::string json_report(const Graft& graft, const Plan& plan, Inference inference);

}  // namespace tensorgraft
