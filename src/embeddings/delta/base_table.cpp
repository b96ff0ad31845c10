#include "embeddings/delta/base_table.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "redis/bulk.h"

namespace tensorgraft::embeddings {
namespace {

/// Each layer of a table has a buffer of about this size.
constexpr std::int64_t fetched_bytes = 256 << 10;
constexpr std::int64_t usual_page_bytes = 2048;

StoredEntries::Sizes index_sizes(const StoredTable& table) {
  if (table.keyed()) return {table.index_pages, index_entry_bytes};
  return {table.index_pages, 1, dense_ids_per_page, table.rows};
}

}  // namespace

bool StoredEntries::fetch() {
  buffer_.clear();
  at_ = 0;
  const std::int64_t step = fetched_bytes / std::max(sizes_.key_bytes, usual_page_bytes);
  while (buffer_.empty() && next_key_ < sizes_.keys) {
    const std::int64_t count = std::min(step, sizes_.keys - next_key_);
    const auto key = [&](std::size_t i) {
      return names_(next_key_ + static_cast<std::int64_t>(i));
    };
    redis::Commands commands;
    redis::add_for_keys(commands, client_, "MGET", count, key);
    std::int64_t whole = 0;
    redis::take_values(client_.run(commands), count, [&](std::size_t, std::string_view value) {
      const std::int64_t left = sizes_.total_bytes - ((next_key_ + whole) * sizes_.key_bytes);
      const bool is_whole = sizes_.key_bytes > 0
                                ? std::ssize(value) == std::min(sizes_.key_bytes, left)
                                : value.size() % sizes_.entry_bytes == 0;
      whole += is_whole ? 1 : 0;
      buffer_ += value;
    });
    if (whole < count) throw data_loss("a key such as {} is lost", in_quotes(key(0)));
    next_key_ += count;
  }
  return !buffer_.empty();
}

IndexCursor::IndexCursor(VersionStore& store, const Manifest& base, std::size_t table)
    : table_(base.tables[table]),
      entries_(store.client(), {store.prefix(), base.version, table, KeyKind::index},
               index_sizes(table_)) {}

std::uint8_t IndexCursor::layer_at(std::uint64_t place) {
  if (!table_.keyed()) {
    if (std::cmp_greater_equal(place, table_.rows)) return no_layer;
    const char* entry = entries_.peek();
    if (entry == nullptr) return 0;
    entries_.pop();
    return *entry;
  }
  for (const char* entry = nullptr; (entry = entries_.peek()) != nullptr; entries_.pop()) {
    const auto listed = load<std::uint64_t>(entry);
    if (listed >= place) return listed == place ? entry[sizeof place] : 0;
  }
  return 0;
}

DigestCursor::DigestCursor(VersionStore& store, const Layer& layer)
    : is_contiguous_(layer.is_contiguous),
      entries_(store.client(), {store.prefix(), layer.version, layer.table, KeyKind::digests},
               {digest_blocks(layer), static_cast<std::size_t>(digest_entry_bytes(layer)),
                block_bytes, digest_bytes(layer)}) {}

}  // namespace tensorgraft::embeddings
