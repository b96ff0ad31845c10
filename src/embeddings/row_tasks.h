#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/json.h"
#include "embeddings/row_scan.h"
#include "engine/cluster.h"

// Exporting on a cluster: a task is one step for one range of rows.

namespace tensorgraft::embeddings {

/// Runs `step` for each range. `details` is JSON, which each task gets under that name.
std::vector<Json> run_step(const Cluster& cluster, std::string_view step, std::string_view details,
                           std::span<const RowRange> ranges, const Manifest& manifest,
                           const JobOptions& job);
/// The range of such a task.
RowRange range_of(const Json& task, const Manifest& manifest);

}  // namespace tensorgraft::embeddings
