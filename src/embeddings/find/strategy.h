#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embeddings/find/catalog.h"
#include "tensorgraft/embedding_tables.h"

// How the ids of a dense table lie in its parts: what the files show, what the user says, and when
// neither is enough.

namespace tensorgraft::embeddings {

/// Puts the joined rows of a dense table in the order of their ids. The facts of a graph or a
/// record decide, then `stated`, and last "div" is assumed. `part_rows` has the size of each part.
void order_by_id(Table& table, const Variable& variable, std::span<const std::int64_t> part_rows,
                 std::optional<Strategy> stated);

/// Collects the tables whose order of ids is a guess.
class StrategyDoubts {
 public:
  explicit StrategyDoubts(const Checkpoint& checkpoint);

  void consider(const Table& table, const Variable& variable);
  void add_to(std::vector<Concern>& concerns) const;

 private:
  bool has_partitions_;
  /// Tables of several parts, for which neither a graph nor the user gives the strategy.
  std::vector<std::string> unstated_;
  /// Tables that are said to be "mod" but are stored whole, so that their parts are unknown.
  std::vector<std::string> joined_;
};

/// The two answers for tables whose strategy is unknown.
std::vector<Choice::Option> strategy_options(std::span<const std::string> tables);

}  // namespace tensorgraft::embeddings
