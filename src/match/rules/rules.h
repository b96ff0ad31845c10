#pragma once

#include <string>
#include <vector>

#include "match/layout/link.h"
#include "match/rules/rewriter.h"
#include "tensorgraft/match.h"

namespace tensorgraft::matching {

struct RuleSet {
  /// They give each target of a sure link its source, and no other target one that fits.
  std::vector<Rule> sure;
  /// For the links that have a doubt.
  std::vector<MatchCandidate> candidates;
  /// For the questions of the sure ones.
  std::vector<MatchChoice> choices;
};

RuleSet rules_for(const Model& source, const Model& target, const Links& links);

/// A step for one of a checkpoint's entries.
using EntryStep = std::pair<const Entry*, Step>;
/// A few edits that take these steps, one for each entry, and match no other entry.
std::vector<Edit> edits_for(const Checkpoint& source, std::span<const EntryStep> steps);

/// As a line of a rules file, without its end.
std::string line_of(const Edit& edit);

}  // namespace tensorgraft::matching
