#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "embeddings/manifest.h"
#include "embeddings/row_ids.h"

// The keys that hold the tables of a version. Each starts with `PREFIX:VERSION:`.

namespace tensorgraft::embeddings {

enum class KeyKind : std::uint8_t {
  row,      ///< `TABLE:ID`, or `TABLE:=STRING`
  block,    ///< `TABLE:bNUMBER`
  index,    ///< `indexTABLE:NUMBER`
  digests,  ///< `digestsTABLE:NUMBER`
};

/// The kind of the keys that hold a layer's rows.
inline KeyKind key_kind_of(const Layer& layer) {
  return layer.layout == KeyLayout::blocks ? KeyKind::block : KeyKind::row;
}

/// The keys of one kind for one table of one version. A view is valid until the next call.
class KeyNames {
 public:
  KeyNames(std::string_view prefix, std::string_view version, std::size_t table, KeyKind kind);
  /// The keys of a layer's rows or blocks.
  KeyNames(std::string_view prefix, const Layer& layer)
      : KeyNames(prefix, layer.version, layer.table, key_kind_of(layer)) {}

  std::string_view operator()(std::int64_t number);
  /// The key of row `i` of `ids`.
  std::string_view operator()(const RowIds& ids, std::size_t i);

 private:
  std::string key_;
  std::size_t stem_size_;
};

/// Its views point into the key.
struct ParsedKey {
  std::string_view text;
  std::string_view version;
  std::size_t table = 0;
  KeyKind kind = KeyKind::row;
  std::int64_t number = 0;
  /// In place of `number`, for a row with a string key.
  std::optional<std::string_view> token{};
};

/// Empty unless `key` is such a key under exactly this prefix. A key under the longer prefix
/// `PREFIX:x` has one more field, and does not count.
std::optional<ParsedKey> parse_key(std::string_view key, std::string_view prefix);

}  // namespace tensorgraft::embeddings
