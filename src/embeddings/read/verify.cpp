#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "embeddings/find/tables.h"
#include "embeddings/read/comparison.h"
#include "tensor/expression/expression.h"

namespace tensorgraft::embeddings {
namespace {

std::string shape_of(const StoredTable& table) {
  const bool is_tensor = table.role == TableRole::tensor;
  const std::string_view keyed = table.has_string_keys ? "string-keyed" : "key-value";
  return formatted("{} {} {}", table.keyed() ? keyed : "dense", name_of(table.dtype),
                   to_string(is_tensor ? table.shape : Shape{table.rows, table.dim}));
}

void require_matches(const Manifest& manifest, const std::vector<std::string>& globs) {
  const auto selects_any = [&](std::string_view glob) {
    return std::ranges::any_of(manifest.tables,
                               [&](const auto& table) { return glob_matches(glob, table.name); });
  };
  for (const std::string& glob : globs) {
    if (const auto part = unmatched_part(glob, selects_any)) {
      throw not_found("--table {} matches no table of version {}", shell_word(*part),
                      in_quotes(manifest.version));
    }
  }
}

Tensor as_exported(const Tensor& values, const StoredTable& stored) {
  const bool may_be_cast = is_floating(values.dtype()) && is_floating(stored.dtype);
  return may_be_cast ? evaluate(values, stored.dtype) : values;
}

/// What the checkpoint has of the tables and the dense tensors of a version.
ExportSource source_of(const TableFinder& finder, const Manifest& manifest,
                       const std::vector<std::string>& globs, Verification& result) {
  ExportSource source;
  for (const StoredTable& stored : manifest.tables) {
    if (stored.role == TableRole::vocabulary ||
        (!globs.empty() && first_match(globs, stored.name) == nullptr))
      continue;
    if (stored.role == TableRole::tensor) {
      const std::optional<Tensor> tensor = finder.find_dense(stored.name);
      if (tensor) source.dense.push_back({stored.name, as_exported(*tensor, stored)});
      if (!tensor) result.problems.push_back({stored.name, "the checkpoint has no such tensor"});
    } else if (std::optional<Table> table = finder.find_table(stored.name, stored.strategy)) {
      table->rows = as_exported(table->rows, stored);
      if (!stored.has_vocabulary) table->vocabulary.reset();
      source.tables.push_back(std::move(*table));
    } else {
      result.problems.push_back({stored.name, "the checkpoint has no such table"});
    }
  }
  return source;
}

Verification::Problem problem_of(const StoredTable& table, const std::string& cause) {
  return {table.name, (table.role == TableRole::vocabulary ? "its vocabulary: " : "") + cause};
}

}  // namespace

Verification verify(const Checkpoint& checkpoint, const std::string& url,
                    const VerifyOptions& options) {
  VersionStore store(url, options.redis);
  const VersionReader version(store, options.version);
  const Manifest& manifest = version.manifest();
  require_matches(manifest, options.globs);
  const TableFinder finder(checkpoint, options.selection);

  Verification result{manifest.version, 0, {}};
  std::vector<SourceTable> tables;
  std::vector<std::size_t> misordered;
  for (SourceTable& table : source_tables(source_of(finder, manifest, options.globs, result))) {
    const std::optional<std::size_t> id = manifest.find(table.role, table.name);
    if (!id) continue;
    const StoredTable& stored = manifest.tables[*id];
    const std::string own = shape_of(lay_out(table, manifest.layout));
    if (own != shape_of(stored)) {
      result.problems.push_back(problem_of(
          stored, formatted("it is {} in Redis, but {} in the checkpoint", shape_of(stored), own)));
      continue;
    }
    if (stored.strategy.value_or(table.strategy) != table.strategy) misordered.push_back(*id);
    tables.push_back(std::move(table));
  }

  Comparison comparison(version);
  comparison.add_all(tables, store.client(), options.job);
  result.rows_compared = comparison.rows();
  for (auto [id, cause] : comparison.problems()) {
    const StoredTable& stored = manifest.tables[id];
    if (std::ranges::count(misordered, id) > 0) {
      cause += formatted(". Its ids lie by {}, and the export took them otherwise",
                         stored.strategy == Strategy::div ? "mod" : "div");
    }
    result.problems.push_back(problem_of(stored, cause));
  }
  return result;
}

}  // namespace tensorgraft::embeddings
