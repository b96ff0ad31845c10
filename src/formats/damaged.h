#pragma once

#include <string>
#include <vector>

#include "io/damage.h"
#include "io/path.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// As open(), but what a reader can get past goes into `damage`, and the result lacks the tensors
/// that this cost. Reads no values, so those that are left may still fail their checksums.
Checkpoint open_damaged(const std::string& path, Damage& damage);

/// The checkpoint less the lost tensors and the names tied to them.
Checkpoint without_lost(const Checkpoint& checkpoint, const Damage& damage);

/// The staging directories of unfinished commits that may belong to the checkpoint at `path`.
std::vector<Path> interrupted_saves(const Path& path);

/// As complete_interrupted_save() for a local path, but puts the old checkpoint back, unless the
/// new one is in place already.
bool undo_interrupted_save(const std::string& path);

inline constexpr const char* recovery_note = "cleared up after an earlier write that was cut short";

}  // namespace tensorgraft
