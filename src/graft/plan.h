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

/// Something that the files leave open about some tensors. Where those take their sources it
/// becomes a check, and where their sizes differ it becomes the choice that settles them.
struct Doubt {
  /// The kind of check.
  std::string kind;
  /// Empty when it is about the whole graft.
  Decisions decisions;
  std::string message;
  std::vector<Choice::Option> options;
  /// When the plan is right as it stands.
  std::string when_accepted;
  /// Whether `--resize` says all that the doubt asks.
  bool is_closed_by_resize = false;
};

/// Pairs the entries of a target with those of a source, and their indices with each other. It
/// points into itself, so it stays put.
class Plan {
 public:
  /// `edited` is `unedited_source` after the options' edits.
  Plan(Checkpoint unedited_source, const Checkpoint& edited, Checkpoint into,
       const GraftOptions& options);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  /// Its names and its order still show how the old model was built.
  Checkpoint unedited;
  /// The source to which further edits would apply. Its entries are those of `source`, by name.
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
  /// Those of them that no tensor of the target is paired with, whether or not it is restored.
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

  // These are worked out on first use, which a graft between equal models never comes to.
  const Layers& source_layers() const;
  const Layers& target_layers() const;
  /// The axes of `weights`.
  const PairedAxes& axes() const;

 private:
  mutable std::unique_ptr<Layers> source_layers_;
  mutable std::unique_ptr<Layers> target_layers_;
  mutable std::unique_ptr<PairedAxes> axes_;
};

}  // namespace tensorgraft
