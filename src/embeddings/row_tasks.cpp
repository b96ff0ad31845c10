#include "embeddings/row_tasks.h"

#include <algorithm>

namespace tensorgraft::embeddings {
namespace {

constexpr std::uint64_t described_bytes = 256 << 20;

/// The number of tasks that compute a table's checksum. A task reads all of each checksummed extent
/// that it touches, so it gets one part, or the whole table if the parts are interleaved.
std::int64_t pieces_to_describe(const Table& table) {
  bool has_checksums = false;
  table.rows.impl().for_each_extent(
      [&](const Extent& extent) { has_checksums |= extent.checksum.has_value(); });
  if (!has_checksums) return static_cast<std::int64_t>(table.rows.bytes() / described_bytes) + 1;
  return table.strategy == Strategy::div ? table.parts : 1;
}

}  // namespace

std::vector<Json> run_step(const Cluster& cluster, std::string_view step, std::string_view details,
                           std::span<const RowRange> ranges, const Manifest& manifest,
                           const JobOptions& job) {
  std::vector<ClusterTask> tasks;
  for (const auto& [table, first, end] : ranges) {
    JsonWriter json(0);
    json.begin_object().key("step").string(step).key("details").literal(details);
    json.key("table").integer(table).key("first").integer(first).key("end").integer(end).end();
    const std::uint64_t bytes = (end - first) * row_bytes(manifest.tables[table]);
    tasks.push_back({json.finish(), bytes});
  }
  std::vector<Json> answers;
  for (const std::string& answer : cluster.run(tasks, job)) answers.push_back(Json::parse(answer));
  return answers;
}

RowRange range_of(const Json& task, const Manifest& manifest) {
  const RowRange range{static_cast<std::size_t>(task.at("table").integer()),
                       task.at("first").integer(), task.at("end").integer()};
  if (range.table >= manifest.tables.size() || range.end > manifest.tables[range.table].rows) {
    throw worker_disagrees();
  }
  return range;
}

Manifest describe(std::span<const Table> tables, KeyLayout layout, const JobOptions& job,
                  const Cluster* cluster) {
  if (cluster == nullptr) return describe(tables, layout, job);
  Manifest manifest = lay_out_all(tables, layout);
  std::vector<RowRange> ranges;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    const std::int64_t rows = manifest.tables[id].rows;
    const std::int64_t pieces = std::min(pieces_to_describe(tables[id]), rows);
    // Cut the table as TensorFlow does: the first `rows % pieces` parts have one more row.
    const auto start = [&](std::int64_t i) {
      return (rows / pieces * i) + std::min(i, rows % pieces);
    };
    for (std::int64_t i = 0; i < pieces; ++i) ranges.push_back({id, start(i), start(i + 1)});
  }
  const std::vector<Json> shares = run_step(*cluster, describe_step, "{}", ranges, manifest, job);
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    manifest.tables[ranges[i].table].crc32c ^= shares[i].at("crc32c").integer();
  }
  return manifest;
}

std::string describe_range(const Json& task, std::span<const Table> tables, KeyLayout layout,
                           const JobOptions& job) {
  const Manifest manifest = lay_out_all(tables, layout);
  const RowRange range = range_of(task, manifest);
  const std::uint32_t share = checksums_of(tables, manifest.tables, job, range)[range.table];
  return JsonWriter(0).begin_object().key("crc32c").integer(share).end().finish();
}

}  // namespace tensorgraft::embeddings
