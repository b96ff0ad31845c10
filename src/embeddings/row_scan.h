#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "embeddings/manifest.h"
#include "engine/engine.h"
#include "tensor/impl.h"

namespace tensorgraft::embeddings {

/// Of their rows, which is what progress counts.
std::uint64_t total_bytes(std::span<const Table> tables);

/// Rows of one table, from the first of a key on.
struct RowRange {
  std::size_t table;
  std::int64_t first;
  std::int64_t end;
};

/// Consecutive rows of one table: whole keys, and few enough for a worker's buffer.
struct Batch {
  std::size_t table_id;
  const Table& source;
  const StoredTable& table;
  /// Counts through all tables, alike in every pass over the same rows.
  std::size_t number;
  std::int64_t first_row;
  std::int64_t rows;
  Worker& worker;

  /// The number that ends each of its keys: a row's id, or a block's index.
  std::vector<std::int64_t> read_key_numbers() const;
  /// In the worker's buffer.
  Bytes read_rows() const;
  /// What those two add to the checksum of the table's ids followed by its rows.
  std::uint32_t checksum_share(std::span<const std::int64_t> numbers, Bytes values) const;
};

/// One job over all rows of some tables, or over one range.
class RowScan {
 public:
  /// `layouts` describes `tables`, one for one.
  RowScan(std::span<const Table> tables, std::span<const StoredTable> layouts,
          const JobOptions& job, std::optional<RowRange> range = {});

  std::size_t batches() const;
  /// Announces that the next run() reads all rows, or just those of key-value tables.
  void expect_rows(bool only_keyed = false);
  /// Calls `visit` on all threads.
  void run(const std::function<void(const Batch&)>& visit);
  /// Checks the stored checksums of all that was read.
  void verify() { engine_.verify(); }

 private:
  std::int64_t rows_per_batch(const StoredTable& table) const;

  std::span<const Table> tables_;
  std::span<const StoredTable> layouts_;
  std::vector<RowRange> ranges_;
  Engine engine_;
};

/// Leaves the checksums 0.
Manifest lay_out_all(std::span<const Table> tables, KeyLayout layout);

/// For each table its checksum, or the share of `range` in it. Verifies what it reads.
std::vector<std::uint32_t> checksums_of(std::span<const Table> tables,
                                        std::span<const StoredTable> layouts, const JobOptions& job,
                                        std::optional<RowRange> range = {});

/// Lays the tables out and reads them once, for their checksums. So a damaged source, or a cast
/// that overflows, is found before anything is written.
Manifest describe(std::span<const Table> tables, KeyLayout layout, const JobOptions& job);

}  // namespace tensorgraft::embeddings
