#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "embeddings/read/version_reader.h"
#include "embeddings/row_scan.h"

namespace tensorgraft::embeddings {

/// Compares batches with the rows of a version, on any thread, and counts the faults of each table.
class Comparison {
 public:
  explicit Comparison(const VersionReader& version) : version_(version) {}

  /// Returns the number of the batch's rows that are missing or different. `table` is the id of
  /// the batch's table in the version.
  std::int64_t add(const Batch& batch, std::size_t table, redis::Client& client);

  /// Compares all rows of these tables, which the version must have in their shapes.
  void add_all(std::span<const SourceTable> tables, const redis::Client& client,
               const JobOptions& job);

  /// Of the tables, without vocabularies and dense tensors.
  std::uint64_t rows() const { return rows_; }
  /// Each table's id, and what is wrong with it.
  std::vector<std::pair<std::size_t, std::string>> problems() const;
  /// The first of them as a sentence. Empty when all rows were equal.
  std::optional<std::string> first_problem() const;

 private:
  struct Faults {
    std::uint64_t rows = 0;
    /// The lowest id.
    RowIds first;
  };

  const VersionReader& version_;
  std::mutex mutex_;
  std::uint64_t rows_ = 0;
  /// Keyed by the table's id, and by whether the rows are different (true) or missing (false).
  std::map<std::pair<std::size_t, bool>, Faults> faults_;
};

}  // namespace tensorgraft::embeddings
