#pragma once

#include <span>

#include "bindings.h"
#include "tensorgraft/embedding_reader.h"

// Descriptions of exported tables, as the tuples that tensorgraft.embeddings gives names to.

namespace tensorgraft::python {

/// Name, dtype, rows, dim, partition strategy, string keys and vocabulary.
using TableRow = std::tuple<std::string, std::string, std::int64_t, std::int64_t,
                            std::optional<std::string>, bool, bool>;
/// Source, step and metadata.
using ProvenanceRow = std::tuple<std::string, std::optional<std::int64_t>, embeddings::Metadata>;

inline std::vector<TableRow> table_rows(std::span<const embeddings::TableInfo> tables) {
  std::vector<TableRow> rows;
  for (const embeddings::TableInfo& table : tables) {
    std::optional<std::string> strategy;
    if (table.strategy) strategy = name_of(*table.strategy);
    rows.emplace_back(table.name, name_of(table.dtype), table.rows, table.dim, strategy,
                      table.has_string_keys, table.has_vocabulary);
  }
  return rows;
}

inline ProvenanceRow provenance_row(const embeddings::Provenance& provenance) {
  return {provenance.source, provenance.step, provenance.metadata};
}

}  // namespace tensorgraft::python
