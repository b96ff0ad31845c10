#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "checkpoint/attachments.h"
#include "graft/decision.h"
#include "graft/layers.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {

/// Something that the files leave open about some tensors. If those take their sources, it becomes
/// a check. If they cannot because their sizes differ, it becomes a choice in the advice.
struct Doubt {
  /// The kind of check.
  std::string kind;
  /// Empty when it is about the whole graft.
  Decisions decisions;
  std::string message;
  std::vector<Choice::Option> options;
  /// The condition under which `--accept` is right. Empty when only `options` are offered.
  std::string when_accepted;
  /// Whether a `--resize` of the tensors answers the doubt, so that no `--accept` is needed.
  bool is_closed_by_resize = false;
};

/// Pairs the entries of a target with those of a source, and their indices with each other. It
/// points into itself, so it cannot be copied or moved.
class Plan {
 public:
  /// `edited` is `unedited_source` after the options' edits.
  Plan(Checkpoint unedited_source, const Checkpoint& edited, Checkpoint into,
       const GraftOptions& options);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  /// The source as it was given. Its names and its order still show how the old model was built.
  Checkpoint unedited;
  /// `source` before its matrices were transposed to suit the target, with the same names. Any
  /// further edit would apply to this.
  Checkpoint unoriented;
  Checkpoint source;
  Checkpoint target;
  /// One for each of the target's all_entries(), in their order. Those on bookkeeping say nothing.
  std::vector<Decision> decisions;
  /// The decisions to report: on stored entries other than bookkeeping.
  Decisions listed;
  /// The decisions that others follow: on each weight that has a source, tied ones once.
  std::vector<Decision*> weights;
  /// Stored entries of the source from which nothing comes.
  std::vector<const Entry*> unused;
  /// The source's weights that are the counterpart of no tensor of the target. The counterpart of
  /// an excluded or a mismatched tensor is unused, but not unplaced.
  std::vector<const Entry*> unplaced;
  std::vector<Doubt> doubts;
  /// The files that the output needs besides its tensors.
  Attachments attachments;
  /// Lines of the report that belong to no tensor.
  std::vector<std::string> notes;

  const Decision& decision_on(const Entry& entry) const {
    return decisions[&entry - target.all_entries().data()];
  }
  Decision& decision_on(const Entry& entry) {
    return decisions[&entry - target.all_entries().data()];
  }

  std::size_t count(GraftStatus status) const;
  /// How many of the listed take their source.
  std::size_t taken() const { return count(GraftStatus::restored) + count(GraftStatus::resized); }

  /// Whether any of `weights` has another shape than its source.
  bool has_other_shapes() const;

  // These are worked out on first use, so a graft between equal models does not pay for them.
  const Layers& source_layers() const;
  const Layers& target_layers() const;
  /// The axes of `weights`.
  const PairedAxes& axes() const;

 private:
  mutable std::unique_ptr<Layers> source_layers_;
  mutable std::unique_ptr<Layers> target_layers_;
  mutable std::unique_ptr<PairedAxes> axes_;
};

/// The option to `--exclude` these tensors, which is right under the condition `when`.
Choice::Option exclusion(const Plan& plan, const Decisions& decisions, std::string when);

}  // namespace tensorgraft
