#pragma once

#include <span>
#include <string>

#include "engine/cluster.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// Writes sorted, valid tables under a version of their own, and then makes it live.
ExportResult publish(std::span<const Table> tables, const std::string& url,
                     const ExportOptions& options, const Cluster* cluster);

}  // namespace tensorgraft::embeddings
