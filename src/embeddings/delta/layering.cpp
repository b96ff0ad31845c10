#include "embeddings/delta/layering.h"

#include <algorithm>

#include "base/box.h"

namespace tensorgraft::embeddings {
namespace {

/// A layer keeps all its digests while any of its rows is shared. Its last rows are written again
/// once they are fewer than one in this many, which frees more than it costs.
constexpr std::int64_t least_share = 16;
constexpr std::int64_t negligible_digests = 4096;

/// The numbers of the base's layers that stay, the fullest first. It leaves room for a new layer.
std::vector<std::size_t> layers_worth_keeping(std::span<const Layer> layers) {
  std::vector<std::size_t> numbers;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    if (layer.rows > 0 && layer.digests &&
        (*layer.digests - negligible_digests) / least_share < layer.rows)
      numbers.push_back(i);
  }
  std::ranges::stable_sort(numbers, std::greater(), [&](std::size_t i) { return layers[i].rows; });
  numbers.resize(std::min(numbers.size(), most_layers - 1));
  return numbers;
}

std::size_t page_count_of(const StoredTable& table, const StoredTable& base) {
  if (!table.keyed()) return divide_up(table.rows, dense_ids_per_page);
  // Removed ids are listed too.
  return (std::max(table.rows, base.rows) / keyed_ids_per_page) + 1;
}

}  // namespace

Layering::Layering(VersionStore& store, const Manifest& base, std::size_t base_table,
                   const StoredTable& table, Spool& spool)
    : table_(table),
      spool_(spool),
      base_index_(store, base, base_table),
      renumbered_(no_layer + 1, no_layer),
      page_count_(page_count_of(table, base.tables[base_table])) {
  const std::vector<Layer> all = base.layers_of(base_table);
  for (const std::size_t number : layers_worth_keeping(all)) {
    renumbered_[number] = layers_.size();
    layers_.emplace_back(all[number]).rows = 0;
    digests_.emplace_back(store, all[number]);
  }
}

bool Layering::add(std::uint64_t place, std::uint64_t digest) {
  if (layers_.empty()) return true;
  const std::uint8_t before = renumbered_[base_index_.layer_at(place)];
  const auto digest_in = [&](std::uint8_t layer) -> std::optional<std::uint64_t> {
    DigestCursor& cursor = digests_[layer];
    for (std::optional<std::uint64_t> at; (at = cursor.next_place()) && *at <= place;) {
      const std::uint64_t found = cursor.take();
      if (*at == place) return found;
      // A reader looks in layer 0 for an id that is not listed, so a removed one must be.
      if (layer == 0 && table_.keyed()) add_index_entry(*at, no_layer);
    }
    return std::nullopt;
  };
  if (before != 0 && table_.keyed()) digest_in(0);
  const bool is_shared = before != no_layer && digest_in(before) == digest;
  if (is_shared) ++layers_[before].rows;
  add_index_entry(place, is_shared ? before : layers_.size());
  return !is_shared;
}

void Layering::add_index_entry(std::uint64_t place, std::uint8_t layer) {
  if (!table_.keyed()) {
    page_ += static_cast<char>(layer);
    if (std::ssize(page_) == dense_ids_per_page) end_page();
  } else if (layer != 0) {
    while (pages_.size() < range_of_place(place, page_count_)) end_page();
    page_ += encoded(place);
    page_ += static_cast<char>(layer);
    ++index_entries_;
  }
}

void Layering::end_page() {
  pages_.push_back(spool_.append(bytes_of(page_)));
  page_.clear();
}

/// A delta stores each changed row under a key of its own. So a table in blocks is written whole
/// again once fewer than half of its rows would still lie in blocks.
bool Layering::is_worth_sharing() const {
  const bool wants_blocks = table_.layout == KeyLayout::blocks;
  std::int64_t shared = 0;
  for (const Layer& layer : layers_)
    shared += !wants_blocks || layer.layout == KeyLayout::blocks ? layer.rows : 0;
  return shared > 0 && (!wants_blocks || 2 * shared >= table_.rows);
}

std::vector<Spool::Range> Layering::finish(StoredTable& table, const Layer& own) {
  if (!is_worth_sharing()) return {};
  for (std::optional<std::uint64_t> at; table_.keyed() && (at = digests_[0].next_place());) {
    add_index_entry(*at, no_layer);
    digests_[0].take();
  }
  const auto only = std::ranges::find(layers_, table_.rows, &Layer::rows);
  if (table_.keyed() ? index_entries_ == 0 : only != layers_.end()) {
    table.layers = {table_.keyed() ? layers_[0] : *only};
    return {};
  }
  table.layers = layers_;
  if (own.rows > 0) table.layers.push_back(own);
  while (pages_.size() < page_count_) end_page();
  table.index_pages = std::ssize(pages_);
  return std::move(pages_);
}

}  // namespace tensorgraft::embeddings
