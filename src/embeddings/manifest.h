#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/box.h"
#include "base/json_writer.h"
#include "tensorgraft/embeddings.h"

namespace tensorgraft::embeddings {

using tensorgraft::name_of;

/// With Redis's string header, a value of this size just fills a 64 KiB allocation.
inline constexpr std::int64_t block_bytes = 65520;
/// The most layers of one table.
inline constexpr std::size_t most_layers = 64;

/// Whether it is a matrix of floats or plain integers, with at least one column.
bool can_be_table(const Tensor& tensor);
/// Whether its values are numbers that fill whole bytes.
bool can_be_dense(DType dtype);

inline std::int64_t row_bytes(const TableInfo& table) {
  return table.dim * info(table.dtype).cell_bytes;
}

enum class TableRole : std::uint8_t {
  table,
  vocabulary,  ///< The id of each token of the table that has its name.
  tensor,      ///< The values of a dense tensor.
};

/// "table 'a'", "the vocabulary of table 'a'" or "dense tensor 'a'"
std::string table_title(TableRole role, std::string_view name);

/// The rows that one export wrote for one table. Later versions may share some of them.
struct Layer {
  /// Empty for the version that is being written, which may have no name yet.
  std::string version{};
  /// The table's id in that version.
  std::size_t table = 0;
  KeyLayout layout = KeyLayout::rows;
  std::int64_t rows_per_key = 1;
  /// How many of its rows belong to the table that lists it.
  std::int64_t rows = 0;
  /// How many row digests the export stored: one for each id that it wrote, or none.
  std::optional<std::int64_t> digests{};
  /// Its ids count from 0 without a gap, so its digests need no places.
  bool is_contiguous = false;
};

struct StoredTable : TableInfo {
  TableRole role = TableRole::table;
  /// For a dense tensor, its own shape.
  Shape shape{};
  /// For a vocabulary.
  std::optional<std::int64_t> unknown_id{};
  /// How its rows are grouped into keys when all are written.
  KeyLayout layout = KeyLayout::rows;
  std::int64_t rows_per_key = 1;
  /// The checksum of the table's int64 ids, if it has any, followed by its rows.
  std::uint32_t crc32c = 0;
  /// The sum of its row digests. Older manifests lack it.
  std::optional<std::uint64_t> digest{};
  /// For a table that is written whole: how many rows only repeat an id, and so have no key.
  std::int64_t repeated_ids = 0;
  /// Layer::digests, for a table that is written whole.
  std::optional<std::int64_t> digests{};
  /// Where its rows lie. Empty for a table that is written whole.
  std::vector<Layer> layers{};
  /// The size of the index that gives each row's layer. 0 when there is one layer and no index.
  std::int64_t index_pages = 0;

  bool keyed() const { return !strategy; }
  std::int64_t keys() const { return divide_up(rows, rows_per_key); }
  /// The size of each key's value. Only the last key of a table may hold less.
  std::int64_t value_bytes() const { return rows_per_key * row_bytes(*this); }
  std::string title() const { return table_title(role, name); }

  /// Whether a row of `other` could serve as a row of this table.
  bool has_rows_like(const StoredTable& other) const {
    return dtype == other.dtype && dim == other.dim && keyed() == other.keyed() &&
           has_string_keys == other.has_string_keys;
  }
  /// Whether both are known to have the same ids and rows.
  bool has_rows_of(const StoredTable& other) const {
    return has_rows_like(other) && rows == other.rows && digest && digest == other.digest;
  }
};

/// What an export holds. docs/reference/redis-layout.md describes it as JSON.
struct Manifest {
  /// Empty for an export to a folder, which uses only `tables` and `provenance`.
  std::string version{};
  /// Orders the versions of one prefix. Clocks and version names are not reliable for that.
  std::int64_t sequence = 0;
  /// When the export began, in microseconds of Unix time. It orders exports that began together and
  /// so have one sequence. 0 in a version from before there was a history.
  std::int64_t started = 0;
  std::chrono::sys_seconds created{};
  std::optional<std::chrono::seconds> ttl{};
  /// Its rows outlast `ttl`, so that a later version can share them.
  bool keeps_rows = false;
  /// Its export was begun with `--stage`.
  bool was_staged = false;
  KeyLayout layout = KeyLayout::rows;
  /// The version that a delta was compared with.
  std::string base{};
  /// The other versions whose layers it has. With any, the manifest has format 2.
  std::vector<std::string> depends_on{};
  /// ServerHealth::fingerprint() at a time when no key that it shares was lost.
  std::string servers{};
  Provenance provenance{};
  /// In the order of their roles and names. A table's id is its index.
  std::vector<StoredTable> tables{};

  /// Throws data_loss, or unimplemented for a later format.
  static Manifest parse(std::string_view text);
  std::string serialize() const;
  /// The same without the layers, for the list of all versions, which many commands read whole.
  std::string serialize_summary() const;

  bool began_before(const Manifest& other) const {
    return std::tie(sequence, started, created, version) <
           std::tie(other.sequence, other.started, other.created, other.version);
  }
  /// Tells apart the versions that have had one name.
  std::string identity() const;
  bool rows_expire() const { return ttl && !keeps_rows; }

  /// The id of a table.
  std::optional<std::size_t> find(TableRole role, std::string_view name) const;
  /// All layers of a table, each with its version's name.
  std::vector<Layer> layers_of(std::size_t id) const;
  /// The layer that this version writes, which may have no rows.
  Layer own_layer(std::size_t id) const;

  std::vector<TableInfo> infos() const;
  std::vector<DenseInfo> dense_infos() const;
  /// The rows that this version writes, without vocabularies and dense tensors.
  std::uint64_t own_rows() const;
  std::uint64_t bytes() const;
};

/// What an export of all of `manifest` reports.
ExportResult result_of(const Manifest& manifest, std::string destination);

/// Each writes the members that all JSON descriptions of such a thing have.
void write_members(JsonWriter& json, const TableInfo& table, std::size_t id);
void write_members(JsonWriter& json, const Provenance& provenance);

/// The name of a table's .npy file in a folder. `content` is "ids" or "rows".
std::string file_name(std::size_t id, std::string_view content);

}  // namespace tensorgraft::embeddings
