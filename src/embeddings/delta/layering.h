#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "embeddings/delta/base_table.h"
#include "io/spool.h"

namespace tensorgraft::embeddings {

/// Decides for each row of a table whether a layer of the base has it already, and builds the index
/// of the result.
class Layering {
 public:
  /// `base_table` is the id in `base` of a table that has rows like those of `table`.
  Layering(VersionStore& store, const Manifest& base, std::size_t base_table,
           const StoredTable& table, Spool& spool);

  /// Returns whether the row must be written. Places must rise.
  bool add(std::uint64_t place, std::uint64_t digest);

  /// Gives the table its layers, `own` last, and returns the pages of its index. It gives none if
  /// the table is better written whole.
  std::vector<Spool::Range> finish(StoredTable& table, const Layer& own);

 private:
  void add_index_entry(std::uint64_t place, std::uint8_t layer);
  void end_page();
  bool is_worth_sharing() const;

  const StoredTable& table_;
  Spool& spool_;
  IndexCursor base_index_;
  /// The base's layers that may be shared. Layer::rows counts the rows shared so far.
  std::vector<Layer> layers_;
  std::vector<DigestCursor> digests_;
  /// For each byte of the base's index, the position of its layer in `layers_`, or no_layer.
  std::vector<std::uint8_t> renumbered_;

  std::size_t page_count_;
  std::vector<Spool::Range> pages_;
  std::string page_;
  /// How many entries the index of a key-value table has.
  std::int64_t index_entries_ = 0;
};

}  // namespace tensorgraft::embeddings
