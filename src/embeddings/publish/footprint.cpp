#include "embeddings/publish/footprint.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/box.h"
#include "base/text.h"
#include "embeddings/store/encoding.h"
#include "embeddings/store/keys.h"

namespace tensorgraft::embeddings {
namespace {

/// What a server spends on each key, besides its name and its value.
struct KeyCosts {
  /// Shares one allocation with the name.
  std::uint64_t with_name;
  std::uint64_t apart;
  std::uint64_t for_expiry;
  std::uint64_t in_cluster;
};

/// A bucket points to an entry, and that to the name and to an object.
constexpr KeyCosts with_entries{.with_name = 2, .apart = 52, .for_expiry = 36, .in_cluster = 16};
/// From Redis 8.2 and Valkey 8.1 on, a bucket points to an object that holds the name.
constexpr KeyCosts without_entries{.with_name = 19, .apart = 12, .for_expiry = 20, .in_cluster = 0};

bool is_at_least(std::string_view version, std::uint64_t major, std::uint64_t minor) {
  const std::vector<std::string_view> numbers = split(version, '.');
  return numbers.size() > 1 &&
         std::pair(parse_unsigned(numbers[0]).value_or(0),
                   parse_unsigned(numbers[1]).value_or(0)) >= std::pair(major, minor);
}

/// jemalloc has four size classes for each doubling.
std::uint64_t allocated_bytes(std::uint64_t size) {
  const std::uint64_t step = std::max<std::uint64_t>(8, std::bit_floor(size - 1) / 4);
  return (size + step - 1) / step * step;
}

std::uint64_t string_bytes(std::uint64_t length) {
  return allocated_bytes(length + (length < 256 ? 4 : length < 65536 ? 6 : 10));
}

}  // namespace

std::uint64_t footprint_of(const std::string& prefix, const Manifest& manifest,
                           std::size_t table_id, const redis::Info& server) {
  const KeyCosts& costs = is_at_least(server.text("redis_version"), 8, 2) ||
                                  is_at_least(server.text("valkey_version"), 8, 1)
                              ? without_entries
                              : with_entries;
  const StoredTable& table = manifest.tables[table_id];
  const Layer layer = manifest.own_layer(table_id);
  const std::size_t name_size = KeyNames(prefix, layer)(table.keys() / 2).size();
  const std::uint64_t each = allocated_bytes(costs.with_name + name_size) + costs.apart +
                             (manifest.rows_expire() ? costs.for_expiry : 0) +
                             (server.number("cluster_enabled") == 1U ? costs.in_cluster : 0);
  const std::int64_t rest = layer.rows % layer.rows_per_key;
  const std::int64_t index_bytes = table.keyed() || table.index_pages == 0 ? 0 : table.rows;
  return ((divide_up(layer.rows, layer.rows_per_key) + table.index_pages) * each) +
         (layer.rows / layer.rows_per_key * string_bytes(layer.rows_per_key * row_bytes(table))) +
         (rest > 0 ? string_bytes(rest * row_bytes(table)) : 0) + digest_bytes(layer) + index_bytes;
}

}  // namespace tensorgraft::embeddings
