#pragma once

#include <span>
#include <string>
#include <vector>

#include "embeddings/delta/row_digests.h"
#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// What an export writes for one table.
struct TableChanges {
  /// For a table that shares rows: which rows are written. Empty when none is.
  std::vector<bool> rows{};
  /// The value of each key of its digests, and of its index.
  std::vector<Spool::Range> digests{};
  std::vector<Spool::Range> index{};
};

struct Changes {
  /// Holds the values that the tables list.
  const Spool* spool = nullptr;
  /// Empty when workers write the rows. All tables are then written whole, and without digests.
  std::vector<TableChanges> tables{};
  std::vector<std::string> notes{};
};

/// Compares the source's digests with those of `base`, which may be null, and completes `manifest`
/// with its layers. Reads no rows. Throws data_loss when an id has two different rows.
Changes find_changes(std::span<const SourceTable> tables, const RowDigests& digests,
                     const Manifest* base, VersionStore& store, Spool& spool, Manifest& manifest);

}  // namespace tensorgraft::embeddings
