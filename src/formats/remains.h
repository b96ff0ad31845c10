#pragma once

#include <string>

#include "io/damage.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// As open(), but what a reader can get past goes into `damage`, and the result lacks the tensors
/// that this cost. Reads no values, so those that are left may still fail their checksums.
Checkpoint open_remains(const std::string& path, Damage& damage);

/// The checkpoint less the lost tensors and the names tied to them.
Checkpoint without_lost(const Checkpoint& checkpoint, const Damage& damage);

}  // namespace tensorgraft
