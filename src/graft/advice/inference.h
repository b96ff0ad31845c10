#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graft/plan.h"
#include "tensorgraft/match.h"

namespace tensorgraft {

/// The one Match of a graft, with its answer indexed by the target's names.
class Inference {
 public:
  /// `source` has had the user's edits.
  Inference(const Checkpoint& source, const Checkpoint& target, const MatchOptions& options);

  const Match& match() const { return match_; }
  std::span<const Edit> edits() const { return match_.edits(); }
  /// Null unless the match is sure of this target's source.
  const MatchedPair* pair_for(const Entry& target) const;
  /// The sources that the match could not decide among. Empty for any other target.
  std::span<const std::string> candidates_for(const Entry& target) const;

  /// The flags for each other layout that the match leaves open, and for each combination of those.
  /// They spell out all of its edits.
  std::vector<Choice::Option> other_layouts() const;

  /// These names of the source, as people know them.
  std::vector<std::string> shown(std::span<const std::string> names) const;

 private:
  Match match_;
  Checkpoint source_;

  std::unordered_map<std::string, MatchedPair> pairs_;
  std::unordered_map<std::string, std::vector<std::string>> candidates_;
};

inline bool is_resize(const Edit& edit) { return edit.verb == "resize"; }
/// A graft decides by itself whether a tensor may change in size, and how.
std::vector<Edit> without_resizes(std::span<const Edit> edits);

/// Matches the two sides of a plan by names and shapes, apart from what the user's map has paired.
Inference infer_for(const Plan& plan, const GraftOptions& options);

}  // namespace tensorgraft
