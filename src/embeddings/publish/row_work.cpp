#include "embeddings/publish/row_work.h"

#include <algorithm>
#include <atomic>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/publish/row_writer.h"
#include "embeddings/read/comparison.h"
#include "embeddings/versions/census.h"

namespace tensorgraft::embeddings {
namespace {

/// How often the writer checks for a lost claim or an eviction.
constexpr std::chrono::milliseconds check_interval(100);
/// One batch in this many is read back, besides the first and last of each table.
constexpr std::size_t sample_interval = 64;
/// Of a table that shares rows, only this many rows of such a batch are read back.
constexpr std::int64_t sampled_shared_rows = 16;

}  // namespace

void require_checksums(const Manifest& manifest, std::span<const std::uint32_t> checksums) {
  for (std::size_t id = 0; id < checksums.size(); ++id) {
    if (checksums[id] == manifest.tables[id].crc32c) continue;
    throw data_loss("{} has changed since its values were checked", manifest.tables[id].title());
  }
}

LocalRowWork::LocalRowWork(std::span<const SourceTable> tables, const Manifest& manifest,
                           const Changes& changes, VersionStore& store,
                           const ExportOptions& options, std::optional<RowRange> range)
    : tables_(tables),
      manifest_(manifest),
      changes_(changes),
      store_(store),
      options_(options),
      range_(range),
      clients_(store.client()),
      checksums_(tables.size()) {}

std::uint64_t LocalRowWork::count_missing() {
  RowScan scan = new_scan();
  const VersionReader version(store_, manifest_);
  std::atomic<std::uint64_t> missing = 0;
  clients_.run(scan, [&](const Batch& batch, redis::Client& client) {
    missing += version.count_missing(client, batch.table_id, batch.read_ids());
  });
  for (std::size_t id = 0; id < tables_.size(); ++id)
    missing += count_lost_pages(store_, manifest_, id);
  return missing;
}

/// A key that exists need not be right: the source may have changed under the earlier attempt.
/// The changes of a table that shares rows are all written again, as its index may not be there.
std::uint64_t LocalRowWork::count_unwritten() {
  RowScan scan = new_scan();
  scan.expect_rows();
  present_.assign(scan.batches(), 0);
  const VersionReader version(store_, manifest_);
  Comparison comparison(version);
  std::atomic<std::uint64_t> bytes = 0;
  clients_.run(scan, [&](const Batch& batch, redis::Client& client) {
    if (!batch.table.layers.empty()) return;
    const std::int64_t rows = comparison.add(batch, batch.table_id, client);
    present_[batch.number] = rows == 0 ? 1 : 0;
    bytes += rows * row_bytes(batch.table);
  });
  return bytes;
}

std::uint64_t LocalRowWork::write(const Claim& claim, const ServerHealth& health) {
  RowScan scan = new_scan();
  scan.expect_rows();
  RowWriter writer(store_, manifest_, changes_, claim);
  std::atomic<std::uint64_t> rows = 0;
  std::vector<std::atomic<std::uint32_t>> checksums(tables_.size());
  std::atomic<redis::Clock::time_point> next_check = redis::Clock::now() + check_interval;
  clients_.run(scan, [&](const Batch& batch, redis::Client& client) {
    const RowIds ids = batch.read_ids();
    const Bytes values = batch.read_rows();
    checksums[batch.table_id] ^= batch.checksum_share(ids, values);
    if (!present_.empty() && present_[batch.number] != 0) return;
    if (redis::Clock::now() > next_check.load()) {
      health.check(client);
      claim.require_held(client);
      next_check = redis::Clock::now() + check_interval;
    }
    const std::int64_t written = writer.write(batch, ids, values, client);
    if (batch.table.role == TableRole::table) rows += written;
  });
  writer.finish(store_.client());
  checksums_.assign(checksums.begin(), checksums.end());
  if (!range_) {
    scan.verify();
    require_checksums(manifest_, checksums_);
  }
  return rows;
}

/// Workers read a key-value table in full, since nothing else would show them an id with two rows.
void LocalRowWork::read_back(bool all) {
  RowScan scan = new_scan();
  const auto is_read_whole = [&](const StoredTable& table) {
    return all || options_.verify || (range_ && table.keyed());
  };
  if (is_read_whole(manifest_.tables[range_ ? range_->table : 0])) scan.expect_rows();
  const VersionReader version(store_, manifest_);
  Comparison comparison(version);
  clients_.run(scan, [&](Batch batch, redis::Client& client) {
    if (!is_read_whole(batch.table)) {
      if (batch.number % sample_interval != 0 && batch.first_row != 0 &&
          batch.first_row + batch.rows != batch.table.rows)
        return;
      if (!batch.table.layers.empty()) batch.rows = std::min(batch.rows, sampled_shared_rows);
    }
    comparison.add(batch, batch.table_id, client);
  });
  if (const std::optional<std::string> problem = comparison.first_problem()) {
    const StoredTable& table = manifest_.tables[comparison.problems().front().first];
    throw data_loss("{}", *problem)
        .with_hint(range_ && table.keyed() ? "The checkpoint may hold that id twice" : "")
        .in_file(store_.client().name());
  }
}

}  // namespace tensorgraft::embeddings
