#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "embeddings/store/encoding.h"
#include "embeddings/store/keys.h"
#include "embeddings/store/store.h"
#include "redis/bulk.h"

namespace tensorgraft::embeddings {

/// Reads the rows of one version, whichever layers they lie in. It caches the pages of the indexes
/// that it has fetched, which never change. Threads may share it, each with its own client.
class VersionReader {
 public:
  /// For a complete version, or the live one for "". Throws not_found, now or in any later call,
  /// when the version is gone.
  VersionReader(VersionStore& store, const std::string& version);
  /// For a version that is being written.
  VersionReader(const VersionStore& store, Manifest manifest);

  const Manifest& manifest() const { return manifest_; }

  /// The layer of each id, or no_layer. For a key-value table, layer 0 may lack the id. Takes at
  /// most one round trip, and throws data_loss when the index is damaged.
  std::vector<std::uint8_t> locate(redis::Client& client, std::size_t table,
                                   const RowIds& ids) const;

  /// Calls `take` for each row that is there, in one more round trip, and returns locate().
  /// If `is_live` is given, it learns whether the version was still live after that.
  std::vector<std::uint8_t> read(redis::Client& client, std::size_t table, const RowIds& ids,
                                 const redis::ValueTaker& take, bool* is_live = nullptr) const;

  /// How many of the keys that should hold these rows are not there.
  std::int64_t count_missing(redis::Client& client, std::size_t table, const RowIds& ids) const;

  /// For each key, the table that needs it, if any. A table needs the digests of all its layers.
  std::vector<std::optional<std::size_t>> users_of(redis::Client& client,
                                                   std::span<const ParsedKey> keys) const;

 private:
  /// The table of this version that has a layer, and the layer's number in it.
  struct LayerUser {
    std::size_t table;
    std::uint8_t layer;
  };
  using Pages = std::unordered_map<std::int64_t, std::string>;

  void list_layers();

  std::vector<redis::Reply> run(redis::Client& client, redis::Commands commands,
                                bool* is_live = nullptr) const;
  /// The page with each of these numbers. Those that are not cached lie in `fetched`.
  std::vector<const std::string*> pages(redis::Client& client, std::size_t table,
                                        std::span<const std::int64_t> numbers,
                                        Pages& fetched) const;
  void fetch_pages(redis::Client& client, std::size_t table, Pages& pages) const;
  std::vector<KeyNames> key_names(std::size_t table) const;

  const VersionStore& store_;
  /// The start of the manifest's text. It differs between any two exports, so it shows whether the
  /// version's name has been used again. Empty while the version is being written.
  std::string head_;
  Manifest manifest_;
  std::vector<std::vector<Layer>> layers_;
  /// By a layer's version, and by its table's id there.
  std::map<std::pair<std::string_view, std::size_t>, LayerUser> layer_users_;

  mutable std::mutex mutex_;
  mutable std::vector<Pages> cached_pages_;
  mutable std::uint64_t cached_bytes_ = 0;
};

}  // namespace tensorgraft::embeddings
