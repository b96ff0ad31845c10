#pragma once

#include <cstdint>
#include <memory>
#include <span>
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
  /// Fold the source's adapters and weight norm into its weights, if the target has plain ones.
  bool fold = true;
};

/// The largest change on the way. Any of them may come with a reshape or a cast.
enum class MatchOp : std::uint8_t {
  copy,
  transpose,
  concat,
  split,
  resize,
  stack,
  unstack,
  compute
};

std::string_view name_of(MatchOp op);

struct MatchedPair {
  std::string target;
  /// By their names after the options' edits and any fold, in the order joined.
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
  /// Where several candidates have these sources: the condition under which this one is right.
  std::string when{};
};

/// A layout that the files do not show. The rules assume the usual one.
struct MatchChoice {
  /// Another layout. The options of several choices can be taken together, in their order.
  struct Option {
    /// The condition under which it is right, for people.
    std::string when;
    /// The edits to put before the inferred ones, and after them.
    std::vector<Edit> first{};
    std::vector<Edit> last{};
  };

  std::vector<std::string> targets;
  /// As in MatchedPair::caveats.
  std::string question;
  /// Empty where the files do not give the sizes for any.
  std::vector<Option> options{};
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
  const std::vector<MatchChoice>& choices() const;
  /// The target's weights that have no sure source, and the source's that serve none.
  const std::vector<std::string>& unmatched() const;
  const std::vector<std::string>& unused() const;
  /// What was left aside, and what the values may need that shapes cannot show.
  const std::vector<std::string>& warnings() const;
  /// Whether there is no pair at all.
  bool empty() const;

  /// The options' edits, then the inferred ones.
  const std::vector<Edit>& edits() const;
  /// The same, with these options of choices().
  std::vector<Edit> edits_with(std::span<const MatchChoice::Option> options) const;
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
