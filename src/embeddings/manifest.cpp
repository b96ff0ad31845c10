#include "embeddings/manifest.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "kernels/numbers.h"

namespace tensorgraft::embeddings {

std::string_view name_of(Strategy strategy) { return strategy == Strategy::div ? "div" : "mod"; }

std::string_view name_of(KeyLayout layout) { return layout == KeyLayout::rows ? "rows" : "blocks"; }

Strategy parse_strategy(std::string_view name) {
  if (name == "div") return Strategy::div;
  if (name == "mod") return Strategy::mod;
  throw invalid_argument("the partition strategy is div or mod, not {}", in_quotes(name));
}

KeyLayout parse_layout(std::string_view name) {
  if (name == "rows") return KeyLayout::rows;
  if (name == "blocks") return KeyLayout::blocks;
  throw invalid_argument("the layout is rows or blocks, not {}", in_quotes(name));
}

bool can_be_table(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const bool plain =
      info(dtype).kind == DTypeKind::floating || (dtype >= DType::int8 && dtype <= DType::uint64);
  return plain && tensor.shape().size() == 2 && tensor.shape()[1] > 0;
}

bool can_be_dense(DType dtype) { return is_numeric(dtype) && info(dtype).cell_elements == 1; }

std::string table_title(TableRole role, std::string_view name) {
  if (role == TableRole::tensor) return "dense tensor " + in_quotes(name);
  return (role == TableRole::table ? "table " : "the vocabulary of table ") + in_quotes(name);
}

std::string Manifest::identity() const { return formatted("{}:{}:{}", version, sequence, started); }

std::optional<std::size_t> Manifest::find(TableRole role, std::string_view name) const {
  const auto identity = [](const StoredTable& table) {
    return std::pair<TableRole, std::string_view>(table.role, table.name);
  };
  const auto found = std::ranges::lower_bound(tables, std::pair(role, name), {}, identity);
  if (found == tables.end() || identity(*found) != std::pair(role, name)) return std::nullopt;
  return found - tables.begin();
}

std::vector<Layer> Manifest::layers_of(std::size_t id) const {
  const StoredTable& table = tables[id];
  if (table.layers.empty()) {
    return {{version, id, table.layout, table.rows_per_key, table.rows - table.repeated_ids,
             table.digests, !table.keyed()}};
  }
  std::vector<Layer> layers = table.layers;
  if (layers.back().version.empty()) layers.back().version = version;
  return layers;
}

Layer Manifest::own_layer(std::size_t id) const {
  Layer last = layers_of(id).back();
  return last.version == version ? last : Layer{version, id};
}

std::vector<TableInfo> Manifest::infos() const {
  std::vector<TableInfo> found;
  for (const StoredTable& table : tables) {
    if (table.role == TableRole::table) found.push_back(table);
  }
  return found;
}

std::vector<DenseInfo> Manifest::dense_infos() const {
  std::vector<DenseInfo> found;
  for (const StoredTable& table : tables) {
    if (table.role == TableRole::tensor) found.push_back({table.name, table.dtype, table.shape});
  }
  return found;
}

std::uint64_t Manifest::own_rows() const {
  std::uint64_t total = 0;
  for (std::size_t id = 0; id < tables.size(); ++id) {
    if (tables[id].role == TableRole::table) total += own_layer(id).rows;
  }
  return total;
}

std::uint64_t Manifest::bytes() const {
  std::uint64_t total = 0;
  for (const StoredTable& table : tables) total += table.rows * row_bytes(table);
  return total;
}

ExportResult result_of(const Manifest& manifest, std::string destination) {
  return {.destination = std::move(destination),
          .version = manifest.version,
          .tables = manifest.infos(),
          .rows_written = manifest.own_rows(),
          .notes = {},
          .base = manifest.base,
          .dense = manifest.dense_infos()};
}

std::string file_name(std::size_t id, std::string_view content) {
  return formatted("{}.{}.npy", id, content);
}

}  // namespace tensorgraft::embeddings
