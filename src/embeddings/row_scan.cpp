#include "embeddings/row_scan.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/units.h"

namespace tensorgraft::embeddings {
namespace {

/// The bytes that a key adds to its value in a command or a reply. Counting them keeps a pipeline
/// to about the size of a block, however narrow the rows are.
constexpr std::int64_t key_overhead_bytes = 128;

/// Asks for the worker's large buffer, for rows that are too wide for an ordinary block.
constexpr Access large_block{.scattered = true};

}  // namespace

std::uint64_t total_bytes(std::span<const SourceTable> tables) {
  std::uint64_t total = 0;
  for (const Table& table : tables) total += table.rows.bytes();
  return total;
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

std::uint32_t Batch::checksum_share(const RowIds& ids, Bytes values) const {
  const auto share = [](Bytes bytes, std::uint64_t bytes_after) {
    return crc_share(CrcKind::crc32c, crc_of(CrcKind::crc32c, bytes), bytes_after);
  };
  const std::int64_t rows_after = table.rows - first_row - rows;
  const std::uint32_t of_rows = share(values, rows_after * row_bytes(table));
  if (!table.keyed() || table.has_string_keys) return of_rows;
  return of_rows ^ share(std::as_bytes(std::span(ids.numbers)),
                         (rows_after * sizeof(std::int64_t)) + source.rows.bytes());
}

RowScan::RowScan(std::span<const SourceTable> tables, std::span<const StoredTable> layouts,
                 const JobOptions& job, std::optional<RowRange> range)
    : tables_(tables), layouts_(layouts), engine_(job, total_bytes(tables)) {
  if (range) ranges_.push_back(*range);
  for (std::size_t id = 0; !range && id < layouts_.size(); ++id) {
    ranges_.push_back({id, 0, layouts_[id].rows});
  }
  for (const StoredTable& table : layouts_) {
    const std::uint64_t largest = std::min(table.rows, table.rows_per_key) * row_bytes(table);
    if (largest > engine_.block_bytes(large_block)) {
      throw limit_exceeded("{} has values of {}, more than a thread's buffer holds", table.title(),
                           human_bytes(largest))
          .with_hint("Raise --max-memory, or lower --threads");
    }
  }
}

std::int64_t RowScan::rows_per_batch(const StoredTable& table) const {
  const std::size_t keys = engine_.block_bytes({}) / (table.value_bytes() + key_overhead_bytes);
  return std::max<std::int64_t>(keys, 1) * table.rows_per_key;
}

std::size_t RowScan::batches() const {
  std::size_t count = 0;
  for (const auto& [id, first, end] : ranges_) {
    count += divide_up(end - first, rows_per_batch(layouts_[id]));
  }
  return count;
}

void RowScan::expect_rows() {
  for (const RowRange& range : ranges_) {
    expect_reads(tables_[range.table].rows.impl(), engine_);
  }
}

void RowScan::run(const std::function<void(const Batch&)>& visit) {
  for (const RowRange& range : ranges_) {
    const SourceTable& table = tables_[range.table];
    if (table.ids && !table.string_keys) expect_reads(table.ids->impl(), engine_);
  }
  std::vector<RowRange> left(ranges_.rbegin(), ranges_.rend());
  std::size_t next_number = 0;
  engine_.run([&]() -> Engine::Task {
    while (!left.empty() && left.back().first == left.back().end) left.pop_back();
    if (left.empty()) return {};
    RowRange& range = left.back();
    const SourceTable& source = tables_[range.table];
    const StoredTable& table = layouts_[range.table];
    const bool in_order =
        source.rows.impl().access().in_order ||
        (source.ids && !source.string_keys && source.ids->impl().access().in_order);
    const std::int64_t step = rows_per_batch(table);
    const RowRange taken{range.table, range.first,
                         in_order ? range.end : std::min(range.end, range.first + step)};
    const std::size_t number = next_number;
    range.first = taken.end;
    next_number += divide_up(taken.end - taken.first, step);
    return [&visit, &source, &table, step, number, taken](Worker& worker) {
      for (std::int64_t row = taken.first; row < taken.end; row += step) {
        const std::int64_t rows = std::min(step, taken.end - row);
        visit(
            {taken.table, source, table, number + ((row - taken.first) / step), row, rows, worker});
        worker.advance(rows * row_bytes(table));
      }
    };
  });
}

}  // namespace tensorgraft::embeddings
