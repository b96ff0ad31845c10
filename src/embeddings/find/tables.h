#pragma once

#include <optional>
#include <string>
#include <vector>

#include "embeddings/find/catalog.h"
#include "embeddings/find/dense.h"
#include "embeddings/find/side_tables.h"
#include "embeddings/find/values_by_table.h"
#include "embeddings/find/vocabulary.h"
#include "embeddings/find/zero_collision.h"
#include "tensorgraft/embedding_tables.h"
#include "tensorgraft/error.h"

namespace tensorgraft::embeddings {

/// Finds the tables, vocabularies and dense weights that an export can take from one checkpoint.
class TableFinder {
 public:
  /// Throws not_found when a strategy, a format or an offset is stated for no table.
  TableFinder(const Checkpoint& checkpoint, Selection selection);
  TableFinder(const TableFinder&) = delete;
  TableFinder& operator=(const TableFinder&) = delete;

  /// See find_source().
  ExportSource source() const;

  /// The table that an export could have given this name, whatever the selection's `tables` are.
  /// `exported` holds where the files do not give the strategy. Throws invalid_argument, with the
  /// flag to add, for a side table whose format is not known.
  std::optional<Table> find_table(const std::string& name, std::optional<Strategy> exported) const;
  /// The same for a dense tensor.
  std::optional<Tensor> find_dense(const std::string& name) const;

  /// The error for a checkpoint without tables. It names the flag that would give some.
  Error no_tables() const;

 private:
  std::vector<Variable> all_variables();
  /// Throws not_found for a `--table` or a `--vocab` that matches no table.
  void require_globs_match() const;
  /// The name under which the selection takes a variable. Empty when it does not take it.
  std::optional<std::string> selected_name(const Variable& variable) const;
  std::optional<Table> table_of(const Variable& variable, const std::string& name,
                                std::optional<Strategy> exported,
                                std::vector<Concern>& concerns) const;
  /// For an export of all tables: those that it may lack, or may take for what they are not.
  void add_concerns_of_search(std::vector<Concern>& concerns) const;

  Checkpoint checkpoint_;
  Selection selection_;
  SideTables side_tables_;
  /// The weights of embedding layers that have a dtype which no table can have.
  std::vector<std::string> quantized_;
  std::vector<Variable> variables_;
  ValuesByTable strategies_;
  Vocabularies vocabularies_;
  CollisionModules collision_modules_;
  DenseWeights dense_;
};

}  // namespace tensorgraft::embeddings
