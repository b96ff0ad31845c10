#pragma once

#include <string>
#include <vector>

#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// Finds, validates and audits the tables of a checkpoint. Running the job then exports them.
PlannedJob<ExportResult> plan_export(const Checkpoint& checkpoint, const Selection& selection,
                                     const std::string& destination, const ExportOptions& options);

}  // namespace tensorgraft::embeddings
