#include "embeddings/read/version_reader.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::embeddings {
namespace {

/// Enough for the index of 250 million dense rows. Further pages are fetched for each lookup.
constexpr std::uint64_t most_cached_bytes = 256 << 20;
/// A call that needs one page in this many fetches them all, so that the next calls need none.
constexpr std::int64_t whole_index_share = 8;
constexpr std::int64_t most_pages_fetched_ahead = 4096;

std::uint8_t layer_in_keyed_page(std::string_view page, std::uint64_t place) {
  const auto place_at = [&](std::size_t i) {
    return load<std::uint64_t>(&page[i * index_entry_bytes]);
  };
  const auto entries = std::views::iota(std::size_t{0}, page.size() / index_entry_bytes);
  const auto found = std::ranges::lower_bound(entries, place, {}, place_at);
  if (found == entries.end() || place_at(*found) != place) return 0;
  return page[(*found * index_entry_bytes) + sizeof place];
}

bool has_right_size(std::string_view page, std::int64_t number, const StoredTable& table) {
  if (table.keyed()) return page.size() % index_entry_bytes == 0;
  return std::ssize(page) ==
         std::min(dense_ids_per_page, table.rows - (number * dense_ids_per_page));
}

/// Consecutive ids of one block, by their indices in a request.
struct BlockRun {
  std::size_t first;
  std::size_t count;
};

/// The keys that hold some rows.
struct KeyPlan {
  std::vector<BlockRun> runs;
  /// The indices of the rows that have a key each.
  std::vector<std::size_t> singles;

  KeyPlan(const RowIds& ids, std::span<const std::uint8_t> located, std::span<const Layer> layers) {
    std::int64_t block_end = 0;
    for (std::size_t i = 0; i < located.size(); ++i) {
      if (located[i] == no_layer) continue;
      const Layer& layer = layers[located[i]];
      if (layer.layout == KeyLayout::rows) {
        singles.push_back(i);
      } else if (const std::int64_t id = ids.numbers[i]; i > 0 && located[i - 1] == located[i] &&
                                                         ids.numbers[i - 1] == id - 1 &&
                                                         id < block_end) {
        ++runs.back().count;
      } else {
        runs.push_back({i, 1});
        block_end = id - (id % layer.rows_per_key) + layer.rows_per_key;
      }
    }
  }
};

}  // namespace

VersionReader::VersionReader(VersionStore& store, const std::string& version)
    : store_(store), head_(store.published_text(version)), manifest_(store.parse(head_)) {
  head_.resize(std::min(head_.size(), head_.find("\"layout\":")));
  list_layers();
}

VersionReader::VersionReader(const VersionStore& store, Manifest manifest)
    : store_(store), manifest_(std::move(manifest)) {
  list_layers();
}

void VersionReader::list_layers() {
  cached_pages_.resize(manifest_.tables.size());
  for (std::size_t table = 0; table < manifest_.tables.size(); ++table) {
    std::uint8_t number = 0;
    for (const Layer& layer : layers_.emplace_back(manifest_.layers_of(table)))
      layer_users_[{layer.version, layer.table}] = {table, number++};
  }
}

/// Runs the commands, and then makes sure that their keys were still this version's: its name may
/// have been used again. A manifest is deleted before any key that its version needs.
std::vector<redis::Reply> VersionReader::run(redis::Client& client, redis::Commands commands,
                                             bool* is_live) const {
  if (head_.empty()) return client.run(commands);
  const std::size_t count = commands.size();
  std::vector<redis::Reply> replies;
  // Only a single server runs a pipeline in order.
  if (client.is_cluster()) replies = client.run(std::exchange(commands, {}));
  commands.add(
      {"GETRANGE", store_.manifest_key(manifest_.version), "0", std::to_string(head_.size() - 1)});
  if (is_live != nullptr) commands.add({"GET", store_.pointer_key()});
  std::ranges::move(client.run(commands), std::back_inserter(replies));
  if (const std::string& head = replies[count].text(); head != head_) {
    throw not_found("version {} has expired or was removed", in_quotes(manifest_.version))
        .with_hint(head.empty() ? "" : "Another has taken its name")
        .in_file(client.name());
  }
  if (is_live != nullptr)
    *is_live = !replies.back().is_nil() && replies.back().text() == manifest_.version;
  replies.resize(count);
  return replies;
}

void VersionReader::fetch_pages(redis::Client& client, std::size_t table, Pages& pages) const {
  std::vector<std::int64_t> numbers;
  for (const auto& [number, page] : pages) numbers.push_back(number);
  KeyNames names(store_.prefix(), manifest_.version, table, KeyKind::index);
  redis::Commands commands;
  redis::add_for_keys(commands, client, "MGET", numbers.size(),
                      [&](std::size_t i) { return names(numbers[i]); });
  std::size_t whole = 0;
  redis::take_values(run(client, std::move(commands)), numbers.size(),
                     [&](std::size_t i, std::string_view page) {
                       pages[numbers[i]] = page;
                       whole += has_right_size(page, numbers[i], manifest_.tables[table]) ? 1 : 0;
                     });
  if (whole == numbers.size()) return;
  throw data_loss("version {} is damaged: the index of {} has lost a page",
                  in_quotes(manifest_.version), manifest_.tables[table].title())
      .in_file(client.name());
}

std::vector<const std::string*> VersionReader::pages(redis::Client& client, std::size_t table,
                                                     std::span<const std::int64_t> numbers,
                                                     Pages& fetched) const {
  Pages& cached = cached_pages_[table];
  const std::scoped_lock lock(mutex_);
  const std::int64_t count = manifest_.tables[table].index_pages;
  const auto want = [&](std::int64_t number) {
    if (!cached.contains(number)) fetched.try_emplace(number);
  };
  if (std::ssize(cached) < count) std::ranges::for_each(numbers, want);
  if (std::ssize(fetched) * whole_index_share > count && count <= most_pages_fetched_ahead &&
      cached_bytes_ < most_cached_bytes)
    std::ranges::for_each(std::views::iota(std::int64_t{0}, count), want);
  if (!fetched.empty()) fetch_pages(client, table, fetched);
  if (cached_bytes_ < most_cached_bytes) {
    for (const auto& [number, page] : fetched) cached_bytes_ += page.size();
    cached.merge(fetched);
  }
  std::vector<const std::string*> found(numbers.size());
  std::ranges::transform(numbers, found.begin(), [&](std::int64_t number) {
    const auto page = cached.find(number);
    return page != cached.end() ? &page->second : &fetched.at(number);
  });
  return found;
}

std::vector<std::uint8_t> VersionReader::locate(redis::Client& client, std::size_t table,
                                                const RowIds& ids) const {
  const StoredTable& stored = manifest_.tables[table];
  std::vector<std::uint8_t> located(ids.size());
  for (std::size_t i = 0; !stored.keyed() && i < ids.size(); ++i) {
    if (ids.numbers[i] < 0 || ids.numbers[i] >= stored.rows) located[i] = no_layer;
  }
  if (stored.index_pages == 0) return located;

  std::vector<std::uint64_t> places;
  std::vector<std::int64_t> numbers;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (located[i] == no_layer) continue;
    const std::uint64_t place = places.emplace_back(stored.keyed() ? ids.place(i) : ids.numbers[i]);
    numbers.push_back(static_cast<std::int64_t>(
        stored.keyed() ? range_of_place(place, stored.index_pages) : place / dense_ids_per_page));
  }
  Pages fetched;
  const std::vector<const std::string*> found = pages(client, table, numbers, fetched);
  std::size_t next = 0;
  for (std::uint8_t& layer : located) {
    if (layer == no_layer) continue;
    const std::string& page = *found[next];
    const std::uint64_t place = places[next++];
    layer = stored.keyed() ? layer_in_keyed_page(page, place) : page[place % dense_ids_per_page];
    if (layer < layers_[table].size() || (layer == no_layer && stored.keyed())) continue;
    throw data_loss("version {} is damaged: the index of {} names a layer that it lacks",
                    in_quotes(manifest_.version), stored.title())
        .in_file(client.name());
  }
  return located;
}

std::vector<KeyNames> VersionReader::key_names(std::size_t table) const {
  std::vector<KeyNames> names;
  for (const Layer& layer : layers_[table]) names.emplace_back(store_.prefix(), layer);
  return names;
}

std::vector<std::uint8_t> VersionReader::read(redis::Client& client, std::size_t table,
                                              const RowIds& ids, const redis::ValueTaker& take,
                                              bool* is_live) const {
  std::vector<std::uint8_t> located = locate(client, table, ids);
  const KeyPlan plan(ids, located, layers_[table]);
  std::vector<KeyNames> names = key_names(table);
  const std::size_t size = row_bytes(manifest_.tables[table]);
  redis::Commands commands;
  for (const auto& [first, count] : plan.runs) {
    const std::int64_t per_key = layers_[table][located[first]].rows_per_key;
    const std::size_t start = ids.numbers[first] % per_key * size;
    commands.add({"GETRANGE", names[located[first]](ids.numbers[first] / per_key),
                  std::to_string(start), std::to_string(start + (count * size) - 1)});
  }
  redis::add_for_keys(commands, client, "MGET", plan.singles.size(), [&](std::size_t i) {
    return names[located[plan.singles[i]]](ids, plan.singles[i]);
  });

  const std::vector<redis::Reply> replies = run(client, std::move(commands), is_live);
  for (std::size_t i = 0; i < plan.runs.size(); ++i) {
    // GETRANGE returns an empty string for a missing key, and less than asked past the end.
    const std::string_view rows = replies[i].text();
    for (std::size_t row = 0; row < plan.runs[i].count && row * size < rows.size(); ++row)
      take(plan.runs[i].first + row, rows.substr(row * size, size));
  }
  redis::take_values(std::span(replies).subspan(plan.runs.size()), plan.singles.size(),
                     [&](std::size_t i, std::string_view row) { take(plan.singles[i], row); });
  return located;
}

std::int64_t VersionReader::count_missing(redis::Client& client, std::size_t table,
                                          const RowIds& ids) const {
  const std::vector<std::uint8_t> located = locate(client, table, ids);
  const KeyPlan plan(ids, located, layers_[table]);
  std::vector<KeyNames> names = key_names(table);
  std::vector<std::pair<std::uint8_t, std::int64_t>> blocks;
  for (const auto& [first, count] : plan.runs) {
    const std::uint8_t layer = located[first];
    const std::pair block(layer, ids.numbers[first] / layers_[table][layer].rows_per_key);
    if (blocks.empty() || blocks.back() != block) blocks.push_back(block);
  }
  const std::size_t count = blocks.size() + plan.singles.size();
  return static_cast<std::int64_t>(count) - redis::count_keys(client, count, [&](std::size_t i) {
           if (i < blocks.size()) return names[blocks[i].first](blocks[i].second);
           const std::size_t row = plan.singles[i - blocks.size()];
           return names[located[row]](ids, row);
         });
}

std::vector<std::optional<std::size_t>> VersionReader::users_of(
    redis::Client& client, std::span<const ParsedKey> keys) const {
  struct Query {
    RowIds ids;
    /// For each id, the index of its key, and the layer that this key is of.
    std::vector<std::pair<std::size_t, std::uint8_t>> keys;
  };
  std::vector<std::optional<std::size_t>> users(keys.size());
  std::map<std::size_t, Query> queries;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const ParsedKey& key = keys[i];
    const auto user = layer_users_.find({key.version, key.table});
    if (user == layer_users_.end()) continue;
    const auto [table, number] = user->second;
    const StoredTable& stored = manifest_.tables[table];
    const Layer& layer = layers_[table][number];
    if (key.kind == KeyKind::digests) users[i] = table;
    if (key.kind != key_kind_of(layer) || key.token.has_value() != stored.has_string_keys ||
        (!stored.keyed() && (key.number < 0 || key.number > stored.rows / layer.rows_per_key)))
      continue;
    Query& query = queries[table];
    for (std::int64_t row = 0; row < layer.rows_per_key; ++row) {
      query.keys.emplace_back(i, number);
      if (key.token) query.ids.tokens.emplace_back(*key.token);
      if (!key.token) query.ids.numbers.push_back((key.number * layer.rows_per_key) + row);
    }
  }
  for (const auto& [table, query] : queries) {
    const std::vector<std::uint8_t> located = locate(client, table, query.ids);
    for (std::size_t i = 0; i < located.size(); ++i) {
      if (located[i] == query.keys[i].second) users[query.keys[i].first] = table;
    }
  }
  return users;
}

}  // namespace tensorgraft::embeddings
