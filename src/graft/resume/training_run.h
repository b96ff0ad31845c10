#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "checkpoint/training.h"
#include "tensorgraft/checkpoint.h"

// What each side of `--resume` holds, and whether the two fit each other.

namespace tensorgraft {

/// A checkpoint without extras has a state with nothing in it. Empty when the extras keep no
/// training state by position.
std::optional<TrainingState> training_state_of(const Checkpoint& checkpoint);
bool has_positional_optimizer(const Checkpoint& checkpoint);

/// A training checkpoint, as it was opened.
struct TrainingRun {
  /// Throws invalid_argument, naming `side`, if it has no optimizer or has been edited.
  TrainingRun(const Checkpoint& opened, TrainingState training, std::string_view side);

  std::ptrdiff_t count(TrainingItem::Kind kind) const;
  /// The item of the same name; or else the only one of its kind, if `other` has just one too.
  std::optional<std::size_t> counterpart(const TrainingItem& item, const TrainingRun& other) const;

  const Checkpoint& checkpoint;
  TrainingState state;
};

/// Whether a group's setting is other than zero. Empty when it has no such number.
std::optional<bool> is_nonzero(const OptimizerState::Group& group, std::string_view setting);

/// Throws invalid_argument unless the two are one kind of optimizer, with as many groups.
void require_same_kind(const OptimizerState& from, const OptimizerState& to);

}  // namespace tensorgraft
