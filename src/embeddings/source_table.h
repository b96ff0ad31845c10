#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embeddings/manifest.h"
#include "embeddings/row_ids.h"
#include "engine/engine.h"
#include "io/spool.h"

// Tables, vocabularies and dense tensors are all exported as tables.

namespace tensorgraft::embeddings {

/// A copy of a string tensor, which can only be read in order, for threads that each want a range.
class StringKeys {
 public:
  explicit StringKeys(const Tensor& strings);

  std::vector<std::string> read(std::int64_t first, std::int64_t count) const;
  std::size_t longest() const { return longest_; }

 private:
  Spool text_;
  /// Where each string starts in `text_`, and where the last one ends.
  Spool offsets_;
  std::size_t longest_ = 0;
};

struct SourceTable : Table {
  TableRole role = TableRole::table;
  /// For a dense tensor, its own shape.
  Shape shape{};
  /// For a vocabulary.
  std::optional<std::int64_t> unknown_id{};
  /// The copy of `ids`, if those are strings.
  std::shared_ptr<const StringKeys> string_keys{};

  RowIds read_ids(std::int64_t first, std::int64_t count, Worker& worker) const;
};

/// The tables, their vocabularies and the dense tensors, each in the order of their names. Throws
/// invalid_argument for what cannot be exported.
std::vector<SourceTable> source_tables(ExportSource source);

TableInfo info_of(const Table& table);

/// Decides how a table's rows are grouped into keys. Its checksums are left out.
StoredTable lay_out(const SourceTable& table, KeyLayout layout);
Manifest lay_out_all(std::span<const SourceTable> tables, KeyLayout layout);

}  // namespace tensorgraft::embeddings
