#pragma once

#include <string>
#include <vector>

#include "match/rewriter.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

struct RuleSet {
  /// They give each target of a sure link its source, and no other target one that fits.
  std::vector<Rule> sure;
  /// For the links that have a doubt.
  std::vector<MatchCandidate> candidates;
};

RuleSet rules_for(const Model& source, const Model& target, const Links& links);

/// As a line of a rules file, without its end.
std::string line_of(const Edit& edit);

}  // namespace tensorgraft::matching
