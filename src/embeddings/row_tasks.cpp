#include "embeddings/row_tasks.h"

#include <algorithm>

#include "audit/auditor.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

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

std::vector<Survey> survey_by_workers(const Cluster& cluster, std::span<const SourceTable> tables,
                                      const Manifest& manifest, const JobOptions& job) {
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
  const std::vector<Json> answers = run_step(cluster, describe_step, "{}", ranges, manifest, job);
  std::vector<Survey> surveys(tables.size());
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    surveys[ranges[i].table] +=
        {static_cast<std::uint32_t>(answers[i].at("crc32c").integer()),
         static_cast<std::uint64_t>(answers[i].at("digest").integer()),
         static_cast<std::uint64_t>(answers[i].at("non_finite_rows").integer())};
  }
  return surveys;
}

void check_values(const StoredTable& table, const Survey& found, Auditor& auditor) {
  auditor.add({"values",
               {table.name},
               formatted("this {} has NaN or Inf in {} of its {}, as after training has diverged",
                         table.role == TableRole::table ? "table" : "tensor",
                         with_commas(found.non_finite_rows), counted(table.rows, "row"))},
              {.question = "should those rows be served?",
               .options = {{{accept_flag("values", table.name)},
                            "they are marks that the readers expect, or are never looked up"}}});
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

Manifest describe(std::span<const SourceTable> tables, const ExportOptions& options,
                  const Cluster* cluster, const DigestTaker& take) {
  Manifest manifest = lay_out_all(tables, options.layout);
  const std::vector<Survey> surveys =
      cluster != nullptr ? survey_by_workers(*cluster, tables, manifest, options.job)
                         : survey(tables, manifest.tables, options.job, {}, take);
  Auditor auditor(options.accept);
  for (std::size_t id = 0; id < tables.size(); ++id) {
    manifest.tables[id].crc32c = surveys[id].crc32c;
    manifest.tables[id].digest = surveys[id].digest;
    if (surveys[id].non_finite_rows > 0) check_values(manifest.tables[id], surveys[id], auditor);
  }
  auditor.require_closed();
  return manifest;
}

std::string describe_range(const Json& task, std::span<const SourceTable> tables, KeyLayout layout,
                           const JobOptions& job) {
  const Manifest manifest = lay_out_all(tables, layout);
  const RowRange range = range_of(task, manifest);
  const Survey found = survey(tables, manifest.tables, job, range)[range.table];
  JsonWriter json(0);
  json.begin_object().key("crc32c").integer(found.crc32c);
  json.key("digest").integer(static_cast<std::int64_t>(found.digest));
  return json.key("non_finite_rows").integer(found.non_finite_rows).end().finish();
}

}  // namespace tensorgraft::embeddings
