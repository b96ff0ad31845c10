#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/store/rows.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::int64_t keys_per_count = 16384;

std::vector<Version> list_versions(VersionStore& store) {
  const std::optional<std::string> live = store.live();
  std::vector<Version> found;
  for (const Manifest& manifest : store.registered()) {
    const std::string& name = manifest.version;
    const VersionState state = store.state_of(name);
    const auto left = store.time_left(state == VersionState::complete ? store.manifest_key(name)
                                                                      : store.claim_key(name));
    found.push_back(
        {name, state, name == live, manifest.created,
         left ? std::optional(std::chrono::ceil<std::chrono::seconds>(*left)) : std::nullopt,
         manifest.layout, manifest.infos()});
  }
  return found;
}

std::string version_before_live(VersionStore& store) {
  const std::vector<Version> all = list_versions(store);
  for (auto version = std::ranges::find(all, true, &Version::live); version != all.begin();) {
    if ((--version)->state == VersionState::complete) return version->name;
  }
  throw not_found("there is no complete version before the live one. See `embeddings versions`")
      .in_file(store.client().name());
}

std::int64_t count_dense_keys(VersionStore& store, const Manifest& manifest, std::size_t table_id) {
  TableKeys keys(store.prefix(), manifest, table_id);
  const std::int64_t total = manifest.tables[table_id].keys();
  std::int64_t found = 0;
  for (std::int64_t first = 0; first < total; first += keys_per_count) {
    std::vector<std::int64_t> numbers(std::min(keys_per_count, total - first));
    std::iota(numbers.begin(), numbers.end(), first);
    found += keys.count(store.client(), numbers);
  }
  return found;
}

void require_all_keys(VersionStore& store, const Manifest& manifest) {
  std::vector<std::int64_t> found(manifest.tables.size());
  // The ids of a key-value table are recorded only in its keys, so those must be scanned.
  if (std::ranges::any_of(manifest.tables, &StoredTable::keyed)) {
    scan_rows(store, {&manifest.version, 1}, [&](std::span<const std::string_view> keys) {
      for (const std::string_view key : keys) {
        const std::uint64_t id = parse_unsigned(split(key, ':').end()[-2]).value_or(found.size());
        if (id < found.size()) ++found[id];
      }
    });
  }
  for (std::size_t id = 0; id < found.size(); ++id) {
    const StoredTable& table = manifest.tables[id];
    if (!table.keyed()) found[id] = count_dense_keys(store, manifest, id);
    if (found[id] >= table.keys()) continue;
    throw data_loss("version {} is incomplete: table {} has lost {} of its {}",
                    in_quotes(manifest.version), in_quotes(table.name),
                    with_commas(table.keys() - found[id]), counted(table.keys(), "key"))
        .in_file(store.client().name());
  }
}

Error is_live(VersionStore& store, const std::string& version) {
  return invalid_argument("version {} is live, and is never pruned", in_quotes(version))
      .in_file(store.client().name());
}

std::vector<std::string> choose_to_prune(VersionStore& store, const PruneOptions& options) {
  const std::vector<Version> all = list_versions(store);
  std::vector<std::string> chosen;
  for (const std::string& name : options.versions) {
    check_version_name(name);
    if (store.live() == name) throw is_live(store, name);
    if (std::ranges::count(all, name, &Version::name) == 0 &&
        !store.exists(store.manifest_key(name))) {
      throw store.no_such_version(name);
    }
    if (std::ranges::count(chosen, name) == 0) chosen.push_back(name);
  }
  if (!chosen.empty()) return chosen;
  unsigned complete = 0;
  bool before_live = false;
  for (const Version& version : std::views::reverse(all)) {
    const bool kept = version.state == VersionState::complete
                          ? ++complete <= options.keep
                          : version.state == VersionState::unfinished && !before_live;
    if (!kept && !version.live) chosen.insert(chosen.begin(), version.name);
    before_live |= version.live;
  }
  return chosen;
}

/// Closes a version to readers, exports and rollbacks. Must precede the deletion of its rows.
void retire(VersionStore& store, const std::string& version) {
  const std::string key = store.manifest_key(version);
  store.client().call({"DEL", store.claim_key(version)});
  const std::optional<std::string> manifest = store.get(key);
  const std::optional<std::chrono::milliseconds> life = store.time_left(key);
  if (store.live() == version) throw is_live(store, version);
  store.client().call({"DEL", key});
  if (store.live() != version) return;
  if (manifest) store.set(key, *manifest, life);
  throw is_live(store, version);
}

void delete_rows(VersionStore& store, std::span<const std::string> names) {
  // A key that moves between nodes can slip past one scan.
  for (bool again = true; std::exchange(again, false);) {
    scan_rows(store, names, [&](std::span<const std::string_view> keys) {
      redis::Commands commands;
      for (const std::string_view key : keys) commands.add({"DEL", key});
      for (const redis::Reply& deleted : store.client().run(commands)) {
        again |= deleted.integer() > 0 && store.client().is_cluster();
      }
    });
  }
}

}  // namespace

std::string_view name_of(VersionState state) {
  switch (state) {
    case VersionState::complete: return "complete";
    case VersionState::unfinished: return "unfinished";
    case VersionState::expired: return "expired";
  }
  return "";
}

std::vector<Version> versions(const std::string& url, const RedisOptions& redis) {
  VersionStore store(url, redis);
  return list_versions(store);
}

std::string rollback(const std::string& url, const std::string& version,
                     const RedisOptions& redis) {
  VersionStore store(url, redis);
  const Manifest manifest = store.published(version.empty() ? version_before_live(store) : version);
  require_all_keys(store, manifest);
  store.switch_to(manifest.version, [&] { store.published(manifest.version); });
  return manifest.version;
}

std::vector<std::string> prune(const std::string& url, const PruneOptions& options) {
  VersionStore store(url, options.redis);
  std::vector<std::string> names = choose_to_prune(store, options);
  if (options.dry_run || names.empty()) return names;
  for (const std::string& name : names) retire(store, name);
  delete_rows(store, names);
  // Last, so that a prune that is cut short can be run again.
  for (const std::string& name : names) store.client().call({"HDEL", store.registry_key(), name});
  return names;
}

}  // namespace tensorgraft::embeddings
