#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "embeddings/manifest.h"
#include "tensor/engine.h"

namespace tensorgraft::embeddings {

/// Of their rows, which is what progress counts.
std::uint64_t total_bytes(std::span<const Table> tables);

/// Consecutive rows of one table: whole keys, and few enough for a worker's buffer.
struct Batch {
  std::size_t table_id;
  const Table& source;
  const StoredTable& table;
  /// Counts through all tables, alike in every pass over them.
  std::size_t number;
  std::int64_t first_row;
  std::int64_t rows;
  Worker& worker;

  /// The number that ends each of its keys: a row's id, or a block's index.
  std::vector<std::int64_t> read_key_numbers() const;
  /// In the worker's buffer.
  Bytes read_rows() const;
};

/// One job over all rows of some tables.
class Pass {
 public:
  /// `layouts` describes `tables`, one for one.
  Pass(std::span<const Table> tables, std::span<const StoredTable> layouts, const JobOptions& job);

  std::size_t batches() const;
  /// Calls `visit` on all threads.
  void run(const std::function<void(const Batch&)>& visit);
  /// Checks the stored checksums of all that was read.
  void verify() { engine_.verify(); }

 private:
  std::int64_t rows_per_batch(const StoredTable& table) const;

  std::span<const Table> tables_;
  std::span<const StoredTable> layouts_;
  Engine engine_;
};

/// Lays the tables out and reads them once, for their checksums. So a damaged source, or a cast
/// that overflows, is found before anything is written.
Manifest describe(std::span<const Table> tables, KeyLayout layout, const JobOptions& job);

}  // namespace tensorgraft::embeddings
