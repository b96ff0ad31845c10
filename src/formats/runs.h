#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/path.h"

// The folders that trainers leave, in which a checkpoint lies one level down or more.

namespace tensorgraft {

struct Subfolder {
  Path path;
  /// Why this one was chosen, for a note.
  std::string reason;
};

/// The subfolder that has the model: the step that a file names as the latest, the one that is
/// called after the model, or the newest step. Throws invalid_argument, with a list, where several
/// may be meant.
std::optional<Subfolder> subfolder_with_model(const Path& folder);

/// Whether a trainer keeps a file of this name beside its model, such as `rng_state_0.pth`.
bool is_trainer_state(std::string_view name);

}  // namespace tensorgraft
