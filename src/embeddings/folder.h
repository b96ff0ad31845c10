#pragma once

#include <span>

#include "embeddings/source_table.h"
#include "engine/cluster.h"
#include "io/path.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

/// Writes two .npy files for each table and a manifest, whole or not at all.
ExportResult export_to_folder(std::span<const SourceTable> tables, const Provenance& provenance,
                              const Path& folder, const ExportOptions& options,
                              const Cluster* cluster);
/// A worker's part in writing those files.
TaskRunner folder_tasks(const std::shared_ptr<const std::vector<SourceTable>>& tables,
                        const Path& folder, const ExportOptions& options);

}  // namespace tensorgraft::embeddings
