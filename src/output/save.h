#pragma once

#include <string>

#include "engine/cluster.h"
#include "tensorgraft/files.h"

namespace tensorgraft {

/// The first half of save(): chooses the format, audits the checkpoint and fits it to the format.
PlannedJob<SaveResult> plan_save(const Checkpoint& checkpoint, const std::string& path,
                                 const SaveOptions& options);

}  // namespace tensorgraft
