#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/lookup.h"
#include "embeddings/find/tables.h"
#include "embeddings/store/client_pool.h"
#include "embeddings/store/comparison.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

std::string shape_of(const TableInfo& table) {
  return formatted("{} {} {}", table.strategy ? "dense" : "key-value", name_of(table.dtype),
                   to_string(Shape{table.rows, table.dim}));
}

void require_matches(const Manifest& manifest, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(manifest.tables,
                             [&](const auto& table) { return glob_matches(glob, table.name); })) {
      throw not_found("--table {} matches no table of version {}", shell_word(glob),
                      in_quotes(manifest.version));
    }
  }
}

}  // namespace

Verification verify(const Checkpoint& checkpoint, const std::string& url,
                    const VerifyOptions& options) {
  VersionStore store(url, options.redis);
  const Manifest manifest = store.published(options.version);
  require_matches(manifest, options.globs);
  const TableFinder finder(checkpoint, {});

  Verification result{manifest.version, 0, {}};
  std::vector<Table> tables;
  std::vector<StoredTable> layouts;
  std::vector<std::size_t> ids;
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    const StoredTable& stored = manifest.tables[id];
    if (!options.globs.empty() && first_match(options.globs, stored.name) == nullptr) continue;
    std::optional<Table> found = finder.table_called(stored.name, stored.strategy);
    if (!found) {
      result.problems.push_back({stored.name, "the checkpoint has no such table"});
      continue;
    }
    Table table = std::move(*found);
    if (is_floating(table.rows.dtype()) && is_floating(stored.dtype)) {
      table.rows = evaluate(table.rows, stored.dtype);
    }
    if (const std::string own = shape_of(info_of(table)); own != shape_of(stored)) {
      result.problems.push_back(
          {stored.name,
           formatted("it is {} in Redis, but {} in the checkpoint", shape_of(stored), own)});
      continue;
    }
    tables.push_back(std::move(table));
    layouts.push_back(stored);
    ids.push_back(id);
  }

  RowScan scan(tables, layouts, options.job);
  scan.expect_rows();
  Comparison comparison;
  ClientPool(store.client()).run(scan, [&](const Batch& batch, redis::Client& client) {
    comparison.add(batch, {store.prefix(), manifest, ids[batch.table_id]}, client);
  });
  scan.verify();
  result.rows_compared = comparison.rows();
  for (Verification::Problem& problem : comparison.problems()) {
    const auto stored = std::ranges::find(layouts, problem.table, &TableInfo::name);
    const Strategy strategy = tables[stored - layouts.begin()].strategy;
    if (stored->strategy.value_or(strategy) != strategy)
      problem.cause +=
          formatted(". Its ids lie by {}, and the export took them otherwise", name_of(strategy));
    result.problems.push_back(std::move(problem));
  }
  return result;
}

}  // namespace tensorgraft::embeddings
