#include "embeddings/read/lookup.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::embeddings {
namespace {

/// The most data in one round trip, which bounds the memory of both client and server.
constexpr std::int64_t request_bytes = 1 << 20;
constexpr std::int64_t reply_overhead_bytes = 128;

Rows zero_rows(const Manifest& manifest, std::size_t table_id, std::size_t count) {
  const StoredTable& table = manifest.tables[table_id];
  return {manifest.version,
          table.dtype,
          table.dim,
          std::vector<std::byte>(count * row_bytes(table)),
          std::vector<bool>(count),
          std::vector<bool>(count)};
}

}  // namespace

std::shared_ptr<const VersionReader> open_version(VersionStore& store, const std::string& version) {
  for (std::optional<std::string> name = version.empty() ? store.live() : version;;) {
    try {
      return std::make_shared<const VersionReader>(store, name.value_or(""));
    } catch (const Error& error) {
      if (!version.empty() || error.kind() != ErrorKind::not_found) throw;
      if (const auto before = std::exchange(name, store.live()); before == name) throw;
    }
  }
}

Error no_such_table(const std::string& version, std::span<const TableInfo> tables,
                    std::string_view name) {
  Nearest nearest(name);
  std::vector<std::string> names;
  for (const TableInfo& other : tables) nearest.consider(names.emplace_back(other.name));
  return not_found("version {} has no table {}", in_quotes(version), in_quotes(name))
      .with_hint(nearest.names().empty() ? "It has " + some_of(names) : nearest.hint());
}

std::size_t Lookups::table_id(std::string_view name) const {
  const Manifest& manifest = version_.manifest();
  if (const auto id = manifest.find(TableRole::table, name)) return *id;
  throw no_such_table(manifest.version, manifest.infos(), name);
}

Rows Lookups::fetch(std::size_t table_id, const RowIds& ids) {
  const Manifest& manifest = version_.manifest();
  const StoredTable& table = manifest.tables[table_id];
  const std::size_t size = row_bytes(table);
  const auto damaged = [&](std::size_t i, std::string_view how) {
    return data_loss("version {} is damaged: row {} of {} {}", in_quotes(manifest.version),
                     ids.shown(i), table.title(), how)
        .in_file(client_.name());
  };
  Rows rows = zero_rows(manifest, table_id, ids.size());
  const std::size_t step = std::max<std::size_t>(1, request_bytes / (size + reply_overhead_bytes));
  for (std::size_t first = 0; is_live_ && (first == 0 || first < ids.size()); first += step) {
    const auto take = [&](std::size_t i, std::string_view row) {
      if (row.size() != size) throw damaged(first + i, "has the wrong size");
      std::memcpy(&rows.values[(first + i) * size], row.data(), size);
      rows.found[first + i] = true;
    };
    const std::vector<std::uint8_t> layers =
        version_.read(client_, table_id, ids.slice(first, std::min(ids.size(), first + step)), take,
                      std::exchange(must_be_live_, false) ? &is_live_ : nullptr);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const bool is_listed = layers[i] != no_layer && (layers[i] > 0 || !table.keyed());
      if (is_listed && !rows.found[first + i])
        throw damaged(first + i, "is gone, as after an eviction");
    }
  }
  rows.has_row = rows.found;
  return rows;
}

Rows Lookups::by_ids(std::string_view name, const RowIds& ids) {
  const std::size_t id = table_id(name);
  if (version_.manifest().tables[id].has_string_keys && ids.size() > 0)
    throw invalid_argument("the keys of table {} are strings, not integers", in_quotes(name));
  return fetch(id, ids);
}

Rows Lookups::by_tokens(std::string_view name, const RowIds& tokens) {
  const Manifest& manifest = version_.manifest();
  const std::size_t id = table_id(name);
  if (manifest.tables[id].has_string_keys) return fetch(id, tokens);
  const std::optional<std::size_t> vocabulary = manifest.find(TableRole::vocabulary, name);
  if (!vocabulary) {
    throw invalid_argument("table {} has no vocabulary, so its ids must be integers",
                           in_quotes(name))
        .with_hint("An export takes one with --vocab");
  }
  const std::optional<std::int64_t> unknown_id = manifest.tables[*vocabulary].unknown_id;
  const Rows known = fetch(*vocabulary, tokens);
  RowIds ids;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::optional<std::int64_t> own =
        known.found[i] ? load<std::int64_t>(&known.values[i * sizeof(std::int64_t)]) : unknown_id;
    if (!own) continue;
    ids.numbers.push_back(*own);
    owners.push_back(i);
  }
  const Rows fetched = fetch(id, ids);
  Rows rows = zero_rows(manifest, id, tokens.size());
  const std::size_t size = row_bytes(manifest.tables[id]);
  for (std::size_t i = 0; i < owners.size(); ++i) {
    std::memcpy(&rows.values[owners[i] * size], &fetched.values[i * size], size);
    rows.has_row[owners[i]] = fetched.found[i];
    rows.found[owners[i]] = fetched.found[i] && known.found[owners[i]];
  }
  return rows;
}

std::vector<DenseTensor> Lookups::dense() {
  std::vector<DenseTensor> tensors;
  const std::vector<StoredTable>& tables = version_.manifest().tables;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    const StoredTable& table = tables[id];
    if (table.role != TableRole::tensor) continue;
    const auto rows = std::make_shared<const Rows>(fetch(id, RowIds::counting(0, table.rows)));
    tensors.push_back(
        {table.name, Tensor::from_memory(table.dtype, table.shape, rows->values.data(), rows)});
  }
  return tensors;
}

}  // namespace tensorgraft::embeddings
