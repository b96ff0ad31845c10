#pragma once

#include <span>
#include <string>

#include "graft/inference.h"
#include "graft/plan.h"

namespace tensorgraft {

/// `inference` is null when the graft needed no match.
std::string text_report(const Graft& graft, const Plan& plan, const Inference* inference,
                        std::span<const std::string> rules, bool colored);
/// `rules` are those that --auto would add.
std::string json_report(const Graft& graft, const Plan& plan, std::span<const std::string> rules);

}  // namespace tensorgraft
