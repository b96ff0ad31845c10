#pragma once

#include <string>
#include <vector>

#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// The first half of export_source(): validates, audits and sorts the tables.
PlannedJob<ExportResult> plan_export(ExportSource source, const std::string& destination,
                                     const ExportOptions& options);

}  // namespace tensorgraft::embeddings
