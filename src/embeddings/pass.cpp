#include "embeddings/pass.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"

namespace tensorgraft::embeddings {
namespace {

/// What a key adds to its value in a command or a reply. Counting it keeps those, too, to about
/// the size of a block, however narrow the rows.
constexpr std::int64_t key_overhead_bytes = 128;

/// Only rows too wide for an ordinary block need the large one.
constexpr Access large_block{.scattered = true};

/// What a batch adds to the checksum of its table's ids followed by its rows.
std::uint32_t checksum_share(const Batch& batch) {
  const auto share = [](Bytes bytes, std::uint64_t bytes_after) {
    return crc_share(CrcKind::crc32c, crc_of(CrcKind::crc32c, bytes), bytes_after);
  };
  const std::int64_t rows_after = batch.table.rows - batch.first_row - batch.rows;
  const std::uint32_t of_rows = share(batch.read_rows(), rows_after * row_bytes(batch.table));
  if (!batch.table.keyed()) return of_rows;
  const std::vector<std::int64_t> ids = batch.read_key_numbers();
  return of_rows ^ share(std::as_bytes(std::span(ids)),
                         (rows_after * sizeof(std::int64_t)) + batch.source.rows.bytes());
}

}  // namespace

std::uint64_t total_bytes(std::span<const Table> tables) {
  std::uint64_t total = 0;
  for (const Table& table : tables) total += table.rows.bytes();
  return total;
}

std::vector<std::int64_t> Batch::read_key_numbers() const {
  std::vector<std::int64_t> numbers((rows + table.rows_per_key - 1) / table.rows_per_key);
  if (source.ids) {
    read_dense(source.ids->impl(), {{first_row}, {rows}},
               std::as_writable_bytes(std::span(numbers)).data(), worker);
  } else {
    std::iota(numbers.begin(), numbers.end(), first_row / table.rows_per_key);
  }
  return numbers;
}

Bytes Batch::read_rows() const {
  const std::size_t size = rows * row_bytes(table);
  MutableBytes buffer = worker.buffer({});
  if (size > buffer.size()) buffer = worker.buffer(large_block);
  within_tensor(table.name, [&] {
    read_dense(source.rows.impl(), {{first_row, 0}, {rows, table.dim}}, buffer.data(), worker);
  });
  return buffer.first(size);
}

Pass::Pass(std::span<const Table> tables, std::span<const StoredTable> layouts,
           const JobOptions& job)
    : tables_(tables), layouts_(layouts), engine_(job, total_bytes(tables)) {
  for (const StoredTable& table : layouts_) {
    const std::uint64_t largest = std::min(table.rows, table.rows_per_key) * row_bytes(table);
    if (largest > engine_.block_bytes(large_block)) {
      throw limit_exceeded("table {} has values of {}, more than a thread's buffer holds",
                           in_quotes(table.name), human_bytes(largest))
          .with_hint("Raise --max-memory, or lower --threads");
    }
  }
}

std::int64_t Pass::rows_per_batch(const StoredTable& table) const {
  const std::size_t keys = engine_.block_bytes({}) / (table.value_bytes() + key_overhead_bytes);
  return std::max<std::int64_t>(keys, 1) * table.rows_per_key;
}

std::size_t Pass::batches() const {
  std::size_t count = 0;
  for (const StoredTable& table : layouts_) {
    count += (table.rows + rows_per_batch(table) - 1) / rows_per_batch(table);
  }
  return count;
}

void Pass::run(const std::function<void(const Batch&)>& visit) {
  std::size_t id = 0;
  std::int64_t next_row = 0;
  std::size_t next_number = 0;
  for (const Table& table : tables_) engine_.expect(table.rows.impl());
  for (const Table& table : tables_) {
    if (table.ids) engine_.expect(table.ids->impl());
  }
  engine_.run([&]() -> Engine::Task {
    for (; id < tables_.size() && next_row == layouts_[id].rows; next_row = 0) ++id;
    if (id == tables_.size()) return {};
    const Table& source = tables_[id];
    const StoredTable& table = layouts_[id];
    const bool in_order = source.rows.impl().access().in_order ||
                          (source.ids && source.ids->impl().access().in_order);
    const std::int64_t step = rows_per_batch(table);
    const std::int64_t first = next_row;
    const std::size_t number = next_number;
    next_row = in_order ? table.rows : std::min(table.rows, first + step);
    next_number += (next_row - first + step - 1) / step;
    return [&visit, &source, &table, id, step, first, number, end = next_row](Worker& worker) {
      for (std::int64_t row = first; row < end; row += step) {
        const std::int64_t rows = std::min(step, end - row);
        visit({id, source, table, number + ((row - first) / step), row, rows, worker});
        worker.advance(rows * row_bytes(table));
      }
    };
  });
}

Manifest describe(std::span<const Table> tables, KeyLayout layout, const JobOptions& job) {
  Manifest manifest{.layout = layout};
  for (const Table& table : tables) manifest.tables.push_back(lay_out(table, layout));
  std::vector<std::atomic<std::uint32_t>> checksums(tables.size());
  Pass pass(tables, manifest.tables, job);
  pass.run([&](const Batch& batch) {
    checksums[batch.table_id] ^= checksum_share(batch);
    if (batch.worker.overflows > 0) {
      throw invalid_argument("table {} has values too large for {}. Cast to a wider dtype",
                             in_quotes(batch.table.name), name_of(batch.table.dtype));
    }
  });
  pass.verify();
  for (std::size_t id = 0; id < tables.size(); ++id) manifest.tables[id].crc32c = checksums[id];
  return manifest;
}

}  // namespace tensorgraft::embeddings
