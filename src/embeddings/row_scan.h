#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "embeddings/source_table.h"
#include "engine/engine.h"
#include "tensor/impl.h"

namespace tensorgraft::embeddings {

/// The size of the tables' rows, without ids. Progress is counted in these bytes.
std::uint64_t total_bytes(std::span<const SourceTable> tables);

/// Rows `first` up to `end` of one table. `first` is the first row of a key.
struct RowRange {
  std::size_t table;
  std::int64_t first;
  std::int64_t end;
};

/// Consecutive rows of one table: whole keys, and few enough for a worker's buffer.
struct Batch {
  std::size_t table_id;
  const SourceTable& source;
  const StoredTable& table;
  /// The batch's position among those of all tables, the same in every scan of the same rows.
  std::size_t number;
  std::int64_t first_row;
  std::int64_t rows;
  Worker& worker;

  RowIds read_ids() const { return source.read_ids(first_row, rows, worker); }
  /// Reads the rows into the worker's buffer.
  Bytes read_rows() const;
  /// The batch's contribution to StoredTable::crc32c, given the results of the two reads above.
  std::uint32_t checksum_share(const RowIds& ids, Bytes values) const;
};

/// One job over all rows of some tables, or over one range.
class RowScan {
 public:
  /// `layouts[i]` describes `tables[i]`.
  RowScan(std::span<const SourceTable> tables, std::span<const StoredTable> layouts,
          const JobOptions& job, std::optional<RowRange> range = {});

  std::size_t batches() const;
  /// Announces that the next run() reads all rows.
  void expect_rows();
  /// Calls `visit` on all threads.
  void run(const std::function<void(const Batch&)>& visit);
  /// Checks the stored checksums of all that was read.
  void verify() { engine_.verify(); }

 private:
  std::int64_t rows_per_batch(const StoredTable& table) const;

  std::span<const SourceTable> tables_;
  std::span<const StoredTable> layouts_;
  std::vector<RowRange> ranges_;
  Engine engine_;
};

}  // namespace tensorgraft::embeddings
