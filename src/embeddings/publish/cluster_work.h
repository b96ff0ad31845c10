#pragma once

#include <memory>
#include <string>

#include "embeddings/publish/row_work.h"
#include "embeddings/row_tasks.h"

namespace tensorgraft::embeddings {

/// Hands each step to the workers, range by range.
std::unique_ptr<RowWork> cluster_row_work(const Cluster& cluster, const Manifest& manifest,
                                          const JobOptions& job);

/// A worker's part in that.
std::string work_on_range(const Json& task, std::span<const SourceTable> tables,
                          const std::string& url, const ExportOptions& options);

}  // namespace tensorgraft::embeddings
