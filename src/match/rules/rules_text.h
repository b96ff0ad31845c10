#pragma once

#include <span>
#include <string>

#include "match/rules/rules.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

/// The rules file: the edits that were `given`, then the inferred ones under their evidence.
std::string rules_text(const Match& match, const Checkpoint& source, const Checkpoint& target,
                       std::span<const Edit> given, const RuleSet& rules);

/// `text` as comment lines.
std::string comment(std::string_view text);

/// The edits that were `given`, the text `between`, and the rules under their evidence.
std::string sure_rules_text(std::span<const Edit> given, std::span<const Rule> rules,
                            std::string_view between = "");

/// A few patterns that stand for these names, as printable text.
std::string summary_of(std::span<const std::string> names);

}  // namespace tensorgraft::matching
