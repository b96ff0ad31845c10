#include "embeddings/store/walk.h"

#include <utility>

#include "redis/bulk.h"

namespace tensorgraft::embeddings {

void walk_keys(VersionStore& store, const VersionNames& versions, const KeyVisitor& visit) {
  if (versions.empty()) return;
  const std::string start =
      store.prefix() + ":" + (versions.size() == 1 ? *versions.begin() + ":" : "");
  std::vector<ParsedKey> keys;
  redis::scan(store.client(), start, [&](std::span<const redis::Reply> page) {
    keys.clear();
    for (const redis::Reply& key : page) {
      const std::optional<ParsedKey> parsed = parse_key(key.text(), store.prefix());
      if (parsed && versions.contains(parsed->version)) keys.push_back(*parsed);
    }
    visit(keys);
  });
}

void delete_table_keys(VersionStore& store, const VersionNames& versions,
                       const KeyVisitor& filter) {
  redis::Client& client = store.client();
  // A key that moves between nodes can slip past one walk.
  for (bool again = true; std::exchange(again, false);) {
    walk_keys(store, versions, [&](std::vector<ParsedKey>& keys) {
      if (filter) filter(keys);
      const std::int64_t deleted =
          redis::delete_keys(client, keys.size(), [&](std::size_t i) { return keys[i].text; });
      again |= deleted > 0 && client.is_cluster();
    });
  }
}

}  // namespace tensorgraft::embeddings
