#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "embeddings/survey.h"
#include "io/spool.h"

namespace tensorgraft::embeddings {

struct RowDigest {
  /// RowIds::place(), or the id in a dense table.
  std::uint64_t place;
  std::uint64_t digest;
  std::int64_t row;
};

/// Whether an export stores the digests of a table's rows, so that the next one can be a delta.
bool stores_digests(const Manifest& manifest, const StoredTable& table);

/// The digests of the source's rows, as survey() computes them. It keeps those that are to be
/// stored, and those of all key-value tables, which also show repeated ids.
class RowDigests {
 public:
  RowDigests(const Manifest& manifest, Spool& spool);

  DigestSink sink();

  /// For a dense table: 8 bytes for each row.
  Spool::Range in_row_order(std::size_t table) const { return tables_[table].digests; }
  /// Hands over a table's digests in pieces, sorted by place. Equal places lie in one piece.
  void in_place_order(std::size_t table,
                      const std::function<void(std::span<const RowDigest>)>& take) const;

 private:
  struct Columns {
    Spool::Range digests;
    /// Empty for a dense table.
    Spool::Range places;
  };

  void for_each_piece(const Columns& columns,
                      const std::function<void(std::span<const RowDigest>)>& take) const;

  Spool& spool_;
  std::vector<Columns> tables_;
};

}  // namespace tensorgraft::embeddings
