#include "embeddings/find/strategy.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "checkpoint/partitions.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

/// The facts describe one tensor, so they do not tell how ids are spread over several.
bool are_ids_described(const Variable& variable) {
  return variable.parts.size() == 1 && axis_of(*variable.first_values(), 0).has_ids();
}

bool is_surely_div(const Variable& variable) {
  const Entry& first = *variable.first_values();
  // A graph looks these parts up one by one, which no feature column does.
  return !axis_of(first, 0).has_ids() && is_div_by_habit(without_part_segments(first.name));
}

std::vector<std::string> strategy_flags(std::span<const std::string> tables, Strategy strategy) {
  std::vector<std::string> flags;
  for (const std::string& table : tables) {
    flags.push_back("--partition-strategy " +
                    shell_word(formatted("{}={}", escape_glob(table), name_of(strategy))));
  }
  return flags;
}

}  // namespace

void order_by_id(Table& table, const Variable& variable, std::span<const std::int64_t> part_rows,
                 std::optional<Strategy> stated) {
  if (!are_ids_described(variable)) {
    table.strategy = stated.value_or(Strategy::div);
    table.is_strategy_assumed = !stated;
    if (stated == Strategy::mod) table.rows = interleave(table.rows, part_rows);
  } else if (const std::int64_t parts = axis_of(*variable.first_values(), 0).mod_parts; parts > 0) {
    // The stored parts may be gone, as after a conversion.
    table.strategy = Strategy::mod;
    table.parts = parts;
    table.rows = interleave(table.rows, parts);
  }
}

StrategyDoubts::StrategyDoubts(const Checkpoint& checkpoint)
    : has_partitions_(std::ranges::any_of(checkpoint.entries(), [](const Entry& entry) {
        return !entry.partitions.empty() || contains(entry.name, "/part_");
      })) {}

void StrategyDoubts::consider(const Table& table, const Variable& variable) {
  if (table.ids || variable.side != nullptr || are_ids_described(variable)) return;
  if (table.is_strategy_assumed && table.parts > 1 && !is_surely_div(variable))
    unstated_.push_back(table.name);
  // Beside partitioned tensors, a whole table was never split. Otherwise it may have been joined.
  if (table.strategy == Strategy::mod && !has_partitions_) joined_.push_back(table.name);
}

void StrategyDoubts::add_to(std::vector<Concern>& concerns) const {
  if (!unstated_.empty()) {
    concerns.push_back({{"partitions", unstated_,
                         "these have several parts, and no graph says how ids lie in the parts"},
                        strategy_options(unstated_)});
  }
  if (!joined_.empty()) {
    concerns.push_back(
        {{"partitions", joined_,
          "these are said to be looked up by mod, but are stored whole. If training had N parts, "
          "put `--repartition PATTERN 1 mod:N div` in place of --partition-strategy"},
         {{strategy_flags(joined_, Strategy::div), "they had one part in training too"}}});
  }
}

std::vector<Choice::Option> strategy_options(std::span<const std::string> tables) {
  return {{strategy_flags(tables, Strategy::div),
           "they are looked up with partition_strategy=\"div\", or used whole"},
          {strategy_flags(tables, Strategy::mod),
           "they are looked up with \"mod\", the default of tf.compat.v1.nn.embedding_lookup"}};
}

}  // namespace tensorgraft::embeddings
