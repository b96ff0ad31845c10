#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/job.h"
#include "tensorgraft/rendering.h"

namespace tensorgraft {

struct MatchOptions {
  /// Applied to the source first.
  std::vector<Edit> edits{};
  /// Where both sides have values, compare a few of each tensor's. Otherwise only indexes are read.
  bool use_values = true;
  JobOptions job{};
};

/// The largest change on the way. Any of them may come with a reshape or a cast.
enum class MatchOp : std::uint8_t { copy, transpose, concat, split, resize };

std::string_view name_of(MatchOp op);

struct MatchedPair {
  std::string target;
  /// By their names after the options' edits, in the order joined.
  std::vector<std::string> sources;
  MatchOp op;
  /// For people.
  std::string evidence;
  /// What the values may need even though the pair is right, such as a rotary permutation.
  std::vector<std::string> caveats{};
};

/// One way to give a source to tensors that the evidence leaves undecided.
struct MatchCandidate {
  std::vector<std::string> targets;
  /// By their names after the options' edits.
  std::vector<std::string> sources;
  /// To apply after Match::edits(). Only about the first hundred candidates have them.
  std::vector<Edit> edits;
  /// Why the match is not sure of it, for people.
  std::string doubt;
};

/// The edits that make a source fit a target, as far as the evidence decides them.
/// Immutable and cheap to copy.
class Match {
 public:
  /// Either side may be a spec. Finding nothing is no error.
  Match(const Checkpoint& source, const Checkpoint& target, const MatchOptions& options = {});

  /// In the target's order.
  std::vector<MatchedPair> pairs() const;
  /// A target may have several.
  const std::vector<MatchCandidate>& candidates() const;
  /// The target's weights that have no sure source, and the source's that serve none.
  const std::vector<std::string>& unmatched() const;
  const std::vector<std::string>& unused() const;
  /// What was left aside, and what the values may need that shapes cannot show.
  const std::vector<std::string>& warnings() const;
  /// Whether there is no pair at all.
  bool empty() const;

  /// The options' edits, then the inferred ones.
  const std::vector<Edit>& edits() const;
  /// The same as a rules file, with the evidence and the candidates in comments.
  std::string rules() const;
  /// The rules, or for a program the pairs too.
  std::string render(Rendering rendering) const;
  /// One line of counts.
  std::string summary() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tensorgraft
