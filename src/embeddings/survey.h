#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "embeddings/row_tasks.h"

namespace tensorgraft::embeddings {

/// Gets a 64-bit digest of each row of a batch and its id, on any thread.
using DigestSink =
    std::function<void(const Batch& batch, const RowIds& ids, std::span<const std::uint64_t>)>;

/// Lays the tables out and reads them once for their checksums, on the workers unless `cluster` is
/// null. So a damaged source, a cast that overflows, NaN and Inf are found before anything is
/// written. `sink` is called only without a cluster.
Manifest survey(std::span<const SourceTable> tables, const ExportOptions& options,
                const Cluster* cluster, const DigestSink& sink = {});

/// A worker's part in that, for a task of this step.
inline constexpr std::string_view survey_step = "describe";
std::string survey_range(const Json& task, std::span<const SourceTable> tables, KeyLayout layout,
                         const JobOptions& job);

}  // namespace tensorgraft::embeddings
