#include "embeddings/versions/census.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/store/walk.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::int64_t keys_per_count = 16384;
constexpr std::int64_t most_ids_per_count = 1 << 18;

std::int64_t count_lost_dense_keys(VersionStore& store, const VersionReader& version,
                                   std::size_t id) {
  const StoredTable& table = version.manifest().tables[id];
  const std::int64_t step =
      std::min(keys_per_count, most_ids_per_count / table.rows_per_key) * table.rows_per_key;
  std::int64_t lost = 0;
  for (std::int64_t first = 0; first < table.rows; first += step) {
    lost += version.count_missing(store.client(), id,
                                  RowIds::counting(first, std::min(first + step, table.rows)));
  }
  return lost;
}

/// The ids of a key-value table are recorded only in its keys, so the database must be walked.
/// Returns a count for each table, which is 0 for the others.
std::vector<std::int64_t> count_lost_keyed_rows(VersionStore& store, const VersionReader& version) {
  const Manifest& manifest = version.manifest();
  std::vector<std::int64_t> expected(manifest.tables.size());
  VersionNames names;
  for (std::size_t id = 0; id < expected.size(); ++id) {
    if (!manifest.tables[id].keyed()) continue;
    for (const Layer& layer : manifest.layers_of(id)) {
      names.insert(layer.version);
      expected[id] += layer.rows;
    }
  }
  std::vector<std::int64_t> lost;
  redis::repeat_until_unbroken(store.client(), [&] {
    lost = expected;
    walk_keys(store, names, [&](std::vector<ParsedKey>& keys) {
      std::erase_if(keys, [](const ParsedKey& key) { return key.kind != KeyKind::row; });
      for (const std::optional<std::size_t> id : version.users_of(store.client(), keys)) {
        if (id && lost[*id] > 0) --lost[*id];
      }
    });
  });
  return lost;
}

}  // namespace

std::int64_t count_lost_pages(VersionStore& store, const Manifest& manifest, std::size_t id) {
  KeyNames names(store.prefix(), manifest.version, id, KeyKind::index);
  std::int64_t lost = manifest.tables[id].index_pages;
  for (std::int64_t first = 0, end = lost; first < end; first += keys_per_count) {
    lost -= redis::count_keys(store.client(), std::min(keys_per_count, end - first),
                              [&](std::int64_t i) { return names(first + i); });
  }
  return lost;
}

std::optional<std::string> find_loss(VersionStore& store, const VersionReader& version) {
  const Manifest& manifest = version.manifest();
  const auto loss = [&](std::size_t id, std::int64_t count, std::string_view what) {
    return formatted("version {} is incomplete: {} has lost {} of its {}",
                     in_quotes(manifest.version), manifest.tables[id].title(), with_commas(count),
                     what);
  };
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    if (const std::int64_t lost = count_lost_pages(store, manifest, id))
      return loss(id, lost, "index pages");
  }
  try {
    const std::vector<std::int64_t> keyed = count_lost_keyed_rows(store, version);
    for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
      const bool is_keyed = manifest.tables[id].keyed();
      if (const std::int64_t lost =
              is_keyed ? keyed[id] : count_lost_dense_keys(store, version, id))
        return loss(id, lost, "keys");
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::data_loss) throw;
    return error.cause();
  }
  return std::nullopt;
}

void require_all_keys(VersionStore& store, const VersionReader& version) {
  const std::optional<std::string> loss = find_loss(store, version);
  if (!loss) return;
  // A version that was pruned meanwhile is gone, not damaged.
  store.require_published(version.manifest().version);
  throw data_loss("{}", *loss).in_file(store.client().name());
}

}  // namespace tensorgraft::embeddings
