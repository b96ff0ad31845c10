#pragma once

#include <string>
#include <vector>

#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// find_source() and the first half of export_source(), which validates and audits the tables.
PlannedJob<ExportResult> plan_export(const Checkpoint& checkpoint, const Selection& selection,
                                     const std::string& destination, const ExportOptions& options);

}  // namespace tensorgraft::embeddings
