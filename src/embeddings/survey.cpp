#include "embeddings/survey.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "audit/auditor.h"
#include "base/errors.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "base/units.h"
#include "kernels/summary.h"
#include "kernels/xxh3.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::uint64_t survey_task_bytes = 256 << 20;

/// What one pass over the rows of a table, or over a range of them, has found.
struct Survey {
  /// StoredTable::crc32c and StoredTable::digest, or the range's contributions to them.
  std::uint32_t crc32c = 0;
  std::uint64_t digest = 0;
  /// The number of rows with NaN or Inf.
  std::uint64_t non_finite_rows = 0;

  Survey& operator+=(const Survey& other) {
    crc32c ^= other.crc32c;
    digest += other.digest;
    non_finite_rows += other.non_finite_rows;
    return *this;
  }
};

/// The exponent bits of as many IEEE floats as fill a word. 0 for any other dtype.
std::uint64_t exponent_bits(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x7C007C007C007C00;
    case DType::bfloat16: return 0x7F807F807F807F80;
    case DType::float32: return 0x7F8000007F800000;
    case DType::float64: return 0x7FF0000000000000;
    default: return 0;
  }
}

bool are_finite(DType dtype, Bytes values) {
  if (info(dtype).kind != DTypeKind::floating) return true;
  if (const std::uint64_t exponents = exponent_bits(dtype)) {
    // Adding 1 to an exponent carries into the sign only if it is that of NaN or Inf.
    const std::uint64_t ones = exponents & ~(exponents << 1);
    std::uint64_t sums = 0;
    for (; values.size() >= sizeof sums; values = values.subspan(sizeof sums))
      sums |= (load<std::uint64_t>(values.data()) & exponents) + ones;
    if ((sums & ~exponents) != 0) return false;
  }
  const std::size_t step = batch_elements * info(dtype).cell_bytes;
  for (std::size_t at = 0; at < values.size(); at += step) {
    const Summary summary =
        Summary::of(dtype, values.subspan(at, std::min(step, values.size() - at)));
    if (summary.nan + summary.inf > 0) return false;
  }
  return true;
}

std::uint64_t count_non_finite_rows(const TableInfo& table, Bytes rows) {
  if (are_finite(table.dtype, rows)) return 0;
  std::uint64_t count = 0;
  for (const std::size_t size = row_bytes(table); !rows.empty(); rows = rows.subspan(size))
    count += are_finite(table.dtype, rows.first(size)) ? 0 : 1;
  return count;
}

std::vector<std::uint64_t> digests_of(const RowIds& ids, Bytes rows) {
  std::vector<std::uint64_t> digests(ids.numbers.begin(), ids.numbers.end());
  for (const std::string& token : ids.tokens) digests.push_back(xxh3(bytes_of(token)));
  hash_rows(rows, digests);
  return digests;
}

/// One for each table. Verifies what it reads, and throws when a cast overflows.
std::vector<Survey> survey_locally(std::span<const SourceTable> tables,
                                   std::span<const StoredTable> layouts, const JobOptions& job,
                                   std::optional<RowRange> range, const DigestSink& sink = {}) {
  std::vector<Survey> surveys(tables.size());
  std::mutex mutex;
  RowScan scan(tables, layouts, job, range);
  scan.expect_rows();
  scan.run([&](const Batch& batch) {
    const RowIds ids = batch.read_ids();
    const Bytes rows = batch.read_rows();
    if (batch.worker.overflows > 0) {
      throw invalid_argument(
          "{} has values too large for {}, or many too small. Cast to a wider dtype",
          batch.table.title(), name_of(batch.table.dtype));
    }
    const std::vector<std::uint64_t> digests = digests_of(ids, rows);
    if (sink) sink(batch, ids, digests);
    const Survey found{batch.checksum_share(ids, rows), std::reduce(digests.begin(), digests.end()),
                       count_non_finite_rows(batch.table, rows)};
    const std::scoped_lock lock(mutex);
    surveys[batch.table_id] += found;
  });
  scan.verify();
  return surveys;
}

/// The number of tasks that compute a table's checksum. A task reads all of each checksummed extent
/// that it touches, so it gets one part, or the whole table if the parts are interleaved.
std::int64_t survey_task_count(const Table& table) {
  bool has_checksums = false;
  table.rows.impl().for_each_extent(
      [&](const Extent& extent) { has_checksums |= extent.checksum.has_value(); });
  if (!has_checksums) return static_cast<std::int64_t>(table.rows.bytes() / survey_task_bytes) + 1;
  return table.strategy == Strategy::div ? table.parts : 1;
}

std::vector<Survey> survey_by_workers(const Cluster& cluster, std::span<const SourceTable> tables,
                                      const Manifest& manifest, const JobOptions& job) {
  std::vector<RowRange> ranges;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    const std::int64_t rows = manifest.tables[id].rows;
    const std::int64_t pieces = std::min(survey_task_count(tables[id]), rows);
    // Cut the table as TensorFlow does: the first `rows % pieces` parts have one more row.
    const auto start = [&](std::int64_t i) {
      return (rows / pieces * i) + std::min(i, rows % pieces);
    };
    for (std::int64_t i = 0; i < pieces; ++i) ranges.push_back({id, start(i), start(i + 1)});
  }
  const std::vector<Json> answers = run_step(cluster, survey_step, "{}", ranges, manifest, job);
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
               .options = {{{accept_flag("values", escape_glob(table.name))},
                            "they are marks that the readers expect, or are never looked up"}}});
}

}  // namespace

Manifest survey(std::span<const SourceTable> tables, const ExportOptions& options,
                const Cluster* cluster, const DigestSink& sink) {
  Manifest manifest = lay_out_all(tables, options.layout);
  const std::vector<Survey> surveys =
      cluster != nullptr ? survey_by_workers(*cluster, tables, manifest, options.job)
                         : survey_locally(tables, manifest.tables, options.job, {}, sink);
  Auditor auditor(options.accept);
  for (std::size_t id = 0; id < tables.size(); ++id) {
    manifest.tables[id].crc32c = surveys[id].crc32c;
    manifest.tables[id].digest = surveys[id].digest;
    if (surveys[id].non_finite_rows > 0) check_values(manifest.tables[id], surveys[id], auditor);
  }
  auditor.require_closed();
  return manifest;
}

std::string survey_range(const Json& task, std::span<const SourceTable> tables, KeyLayout layout,
                         const JobOptions& job) {
  const Manifest manifest = lay_out_all(tables, layout);
  const RowRange range = range_of(task, manifest);
  const Survey found = survey_locally(tables, manifest.tables, job, range)[range.table];
  JsonWriter json(0);
  json.begin_object().key("crc32c").integer(found.crc32c);
  json.key("digest").integer(static_cast<std::int64_t>(found.digest));
  return json.key("non_finite_rows").integer(found.non_finite_rows).end().finish();
}

}  // namespace tensorgraft::embeddings
