#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/path.h"

// The folders that trainers leave, in which a checkpoint lies one level down or more.

namespace tensorgraft {

struct Subfolder {
  Path path;
  /// Why this one was chosen.
  std::string reason;

  /// "opened PATH, REASON"
  std::string note() const;
};

/// The subfolder that has the model: the snapshot of a cached model, the step that a file names as
/// the latest, the one that is called after the model, or the newest step. Throws invalid_argument,
/// with a list, where several may be meant.
std::optional<Subfolder> subfolder_with_model(const Path& folder);

/// The files and folders with names such as `checkpoint_500`, with or without `extension`, from
/// the oldest to the newest. Empty if the names differ in more than the number.
std::vector<std::string> steps_named_in(const Path& folder, std::string_view extension);

/// Why the last of so many steps was chosen, for a note.
std::string newest_of(std::size_t steps);

/// Whether a trainer keeps a file of this name beside its model, such as `rng_state_0.pth`.
bool is_trainer_state(std::string_view name);

}  // namespace tensorgraft
