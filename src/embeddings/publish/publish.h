#pragma once

#include <span>
#include <string>

#include "embeddings/source_table.h"
#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// Writes the tables under a version of their own, and then makes it live or stages it.
ExportResult publish(std::span<const SourceTable> tables, const Provenance& provenance,
                     const std::string& url, const ExportOptions& options, const Cluster* cluster);

}  // namespace tensorgraft::embeddings
