#pragma once

#include <string>
#include <vector>

#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// The first half of export_tables(): validates, audits and sorts the tables.
PlannedJob<ExportResult> plan_export(std::vector<Table> tables, const std::string& destination,
                                     const ExportOptions& options);

}  // namespace tensorgraft::embeddings
