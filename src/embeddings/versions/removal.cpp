#include "embeddings/versions/removal.h"

#include <algorithm>
#include <list>
#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/read/version_reader.h"
#include "embeddings/versions/versions.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::int64_t keys_per_deletion = 16384;

/// Closes a version to readers, exports and rollbacks, and returns the manifest that it had.
std::optional<std::string> retire(VersionStore& store, const std::string& version) {
  const std::string key = store.manifest_key(version);
  store.remove(store.claim_key(version));
  store.remove(store.running_key(version));
  std::optional<std::string> manifest = store.get(key);
  const std::optional<std::chrono::milliseconds> ttl = store.time_left(key);
  if (store.served() == version) throw is_live_error(store, version);
  store.remove(key);
  if (store.served() == version) {
    if (manifest) store.set(key, *manifest, ttl);
    throw is_live_error(store, version);
  }
  store.remove(store.staged_key(version));
  store.remove(store.replaced_key(version));
  return manifest;
}

/// The versions that share rows of others. It must be made after those others are retired: a delta
/// takes its claim and then checks that its base is complete, so one of the two sees the other.
class Dependents {
 public:
  explicit Dependents(VersionStore& store) : store_(store) {
    for (const Manifest& summary : store.registered()) {
      if (summary.depends_on.empty()) continue;
      const bool is_gone = store.state_of(summary.version) == VersionState::expired;
      if (is_gone && store.served() != summary.version) continue;
      needed_.insert(summary.depends_on.begin(), summary.depends_on.end());
      try {
        readers_.emplace_back(store, summary.version);
      } catch (const Error& error) {
        keep_all(summary, error);
      }
    }
  }

  bool need(const std::string& version) const { return needed_.contains(version); }

  /// Takes the keys that a dependent version needs out of `keys`.
  void exclude_needed(std::vector<ParsedKey>& keys) {
    for (auto reader = readers_.begin(); reader != readers_.end();) {
      try {
        const auto users = reader->users_of(store_.client(), keys);
        std::erase_if(keys,
                      [&](const ParsedKey& key) { return users[&key - keys.data()].has_value(); });
        ++reader;
      } catch (const Error& error) {
        keep_all(reader->manifest(), error);
        reader = readers_.erase(reader);
      }
    }
    std::erase_if(keys, [&](const ParsedKey& key) { return kept_whole_.contains(key.version); });
  }

 private:
  /// The index of a version that is unfinished, damaged or being removed cannot be read, so all
  /// keys of the versions that it depends on are kept.
  void keep_all(const Manifest& manifest, const Error& error) {
    if (!is_about_version(error)) throw Error(error);
    kept_whole_.insert(manifest.depends_on.begin(), manifest.depends_on.end());
  }

  VersionStore& store_;
  std::list<VersionReader> readers_;
  VersionNames needed_;
  VersionNames kept_whole_;
};

/// Another prune may finish the same removal, and an export may then use a name again. Only a lock
/// could prevent that, so a removal looks for it before each deletion, and at its end.
class ReuseGuard {
 public:
  ReuseGuard(VersionStore& store, const VersionNames& names) : store_(store) {
    for (const std::string& name : names) {
      summaries_[name] = store.summary_text(name);
      marker_keys_.push_back(store.claim_key(name));
      marker_keys_.push_back(store.manifest_key(name));
    }
  }

  void check() const {
    const auto key = [&](std::size_t i) -> std::string_view { return marker_keys_[i]; };
    if (redis::count_keys(store_.client(), marker_keys_.size(), key) == 0) return;
    for (const auto& [name, summary] : summaries_) {
      const std::optional<std::string> now = store_.summary_text(name);
      if (!now || now == summary) continue;
      throw already_exists(
          "version {} was exported again while it was being removed, so the removal has stopped",
          in_quotes(name))
          .with_hint("`embeddings status` tells whether the live version is whole")
          .in_file(store_.client().name());
    }
  }

 private:
  VersionStore& store_;
  std::map<std::string, std::optional<std::string>> summaries_;
  /// The keys that a new export under one of the names would write.
  std::vector<std::string> marker_keys_;
};

/// The manifest of a full export of dense tables names all its keys, which spares walking a
/// database that may hold far more. Returns false for any other.
bool delete_by_name(VersionStore& store, const ReuseGuard& guard, const std::string& version,
                    std::string_view text) {
  Manifest manifest;
  try {
    manifest = store.parse(text);
  } catch (const Error&) {
    return false;
  }
  if (manifest.version != version || !manifest.depends_on.empty() ||
      std::ranges::any_of(manifest.tables, &StoredTable::keyed))
    return false;
  const auto delete_all = [&](KeyNames names, std::int64_t count) {
    for (std::int64_t first = 0; first < count; first += keys_per_deletion) {
      guard.check();
      redis::delete_keys(store.client(), std::min(keys_per_deletion, count - first),
                         [&](std::int64_t i) { return names(first + i); });
    }
  };
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    const Layer layer = manifest.own_layer(id);
    delete_all({store.prefix(), layer}, manifest.tables[id].keys());
    delete_all({store.prefix(), version, id, KeyKind::digests}, digest_blocks(layer));
  }
  return true;
}

}  // namespace

Error is_live_error(VersionStore& store, const std::string& version) {
  return invalid_argument("version {} is live, and is never pruned", in_quotes(version))
      .in_file(store.client().name());
}

void remove_versions(VersionStore& store, const VersionNames& names) {
  if (names.empty()) return;
  redis::Client& client = store.client();
  const ReuseGuard guard(store, names);
  redis::repeat_until_unbroken(client, [&] {
    const std::uint64_t lost_connections = client.lost_connections();
    guard.check();
    std::map<std::string, std::optional<std::string>> manifests;
    for (const std::string& name : names) manifests[name] = retire(store, name);
    Dependents dependents(store);
    VersionNames to_walk;
    for (const auto& [name, manifest] : manifests) {
      if (dependents.need(name) || !manifest || !delete_by_name(store, guard, name, *manifest))
        to_walk.insert(name);
    }
    delete_table_keys(store, to_walk, [&](std::vector<ParsedKey>& keys) {
      dependents.exclude_needed(keys);
      if (!keys.empty()) guard.check();
    });
    if (client.lost_connections() > lost_connections) return;
    // Last, so that a removal that is cut short can be run again.
    guard.check();
    for (const std::string& name : names) {
      if (!dependents.need(name)) client.call({"HDEL", store.registry_key(), name});
    }
  });
}

void remove_expired_deltas(VersionStore& store) {
  const VersionList list(store);
  VersionNames names = list.shared;
  for (std::size_t i = 0; i < list.versions.size(); ++i) {
    const Version& version = list.versions[i];
    if (version.state == VersionState::expired && !version.live && list.summaries[i].keeps_rows)
      names.insert(version.name);
  }
  remove_versions(store, names);
}

}  // namespace tensorgraft::embeddings
