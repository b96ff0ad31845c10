#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "codec/json.h"
#include "embeddings/survey.h"
#include "engine/cluster.h"

// Exporting on a cluster: a task is one step for one range of rows.

namespace tensorgraft::embeddings {

/// Runs `step` for each range. `details` is JSON, which each task gets under that name.
std::vector<Json> run_step(const Cluster& cluster, std::string_view step, std::string_view details,
                           std::span<const RowRange> ranges, const Manifest& manifest,
                           const JobOptions& job);
/// The range of such a task.
RowRange range_of(const Json& task, const Manifest& manifest);

/// Lays the tables out and reads them once, by the workers unless `cluster` is null. So a damaged
/// source, a cast that overflows, NaN and Inf are found before anything is written.
/// `take` is called only without a cluster.
Manifest describe(std::span<const SourceTable> tables, const ExportOptions& options,
                  const Cluster* cluster, const DigestTaker& take = {});
inline constexpr std::string_view describe_step = "describe";
/// A worker's part in that.
std::string describe_range(const Json& task, std::span<const SourceTable> tables, KeyLayout layout,
                           const JobOptions& job);

}  // namespace tensorgraft::embeddings
