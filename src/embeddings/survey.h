#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "embeddings/row_scan.h"

namespace tensorgraft::embeddings {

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

/// Gets a 64-bit digest of each row of a batch and its id, on any thread.
using DigestTaker =
    std::function<void(const Batch& batch, const RowIds& ids, std::span<const std::uint64_t>)>;

/// One for each table. Verifies what it reads, and throws when a cast overflows.
std::vector<Survey> survey(std::span<const SourceTable> tables,
                           std::span<const StoredTable> layouts, const JobOptions& job,
                           std::optional<RowRange> range, const DigestTaker& take = {});

}  // namespace tensorgraft::embeddings
