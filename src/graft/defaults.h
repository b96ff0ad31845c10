#pragma once

#include "tensorgraft/graft.h"

// What a library does by itself as it loads its own files, and so a graft does with no option.

namespace tensorgraft {

/// transformers names some models one way in memory and another on disk. True for such a live
/// model and a folder of its class, on either side, if the options leave the names alone.
bool is_renamed_in_memory(const Checkpoint& source, const Checkpoint& target,
                          const GraftOptions& options);

/// For a saved adapter and a model that PEFT has wrapped: the options with a map from the one to
/// the other, which leaves the base model alone. Otherwise the options as they are.
GraftOptions for_saved_adapter(const Checkpoint& source, const Checkpoint& target,
                               GraftOptions options);

}  // namespace tensorgraft
