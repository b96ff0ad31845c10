// Which versions a prune removes.

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/versions/removal.h"
#include "embeddings/versions/versions.h"

namespace tensorgraft::embeddings {
namespace {

bool has_table_keys(VersionStore& store, const std::string& version) {
  bool found = false;
  walk_keys(store, {version}, [&](const std::vector<ParsedKey>& keys) { found |= !keys.empty(); });
  return found;
}

/// Rows may outlive their version's records, as when one node of a cluster restarts from a
/// snapshot.
std::vector<std::string> named_to_prune(VersionStore& store, std::span<const std::string> names) {
  const std::vector<Manifest> registered = store.registered();
  std::vector<std::string> chosen;
  for (const std::string& name : names) {
    check_version_name(name);
    if (store.served() == name) throw is_live_error(store, name);
    if (std::ranges::count(registered, name, &Manifest::version) == 0 &&
        !store.exists(store.manifest_key(name)) && !has_table_keys(store, name)) {
      throw store.no_such_version(name);
    }
    if (std::ranges::count(chosen, name) == 0) chosen.push_back(name);
  }
  return chosen;
}

/// Whether an export has failed, and has not been resumed.
bool has_failed(VersionStore& store, const Manifest& manifest) {
  // The key `running` is set before the claim and deleted after it. The first release did not
  // write it, and its versions have no `started`.
  const std::string& name = manifest.version;
  return manifest.started != 0 && store.exists(store.claim_key(name)) &&
         !store.exists(store.running_key(name)) && store.state_of(name) == VersionState::unfinished;
}

bool was_live_lately(VersionStore& store, const Version& version, const History& history,
                     std::chrono::seconds grace) {
  if (grace.count() <= 0 || version.state != VersionState::complete) return false;
  // The first release wrote no key `replaced`. The live version's export is then the latest time at
  // which this version can have been replaced.
  std::chrono::sys_seconds replaced = history.live() ? history.live()->created : version.created;
  if (const auto time = parse_unsigned(store.get(store.replaced_key(version.name)).value_or("")))
    replaced = std::chrono::sys_seconds(std::chrono::seconds(*time));
  return time_now() - replaced <= grace;
}

std::vector<std::string> outdated_versions(VersionStore& store, const VersionList& list,
                                           const PruneOptions& options) {
  std::vector<std::string> rollback_targets = rollback_path(store, list.history);
  for (const Version& version : std::views::reverse(list.versions)) {
    if (version.rejected) rollback_targets.push_back(version.name);
  }
  rollback_targets.resize(std::min<std::size_t>(rollback_targets.size(), options.keep));
  std::vector<std::string> chosen;
  unsigned complete = 0;
  unsigned staged = 0;
  bool before_live = false;
  for (std::size_t i = list.versions.size(); i-- > 0;) {
    const Version& version = list.versions[i];
    bool is_wanted = false;
    if (version.staged) {
      is_wanted = ++staged <= std::max(options.keep, 1U);
    } else if (version.state == VersionState::complete) {
      // What was just rolled back stays until a later export, in case that was a mistake. A version
      // that still has its claim is about to go live.
      is_wanted = ++complete <= options.keep || store.exists(store.running_key(version.name));
    } else if (version.state == VersionState::unfinished) {
      is_wanted = !has_failed(store, list.summaries[i]);
    }
    if (!version.live && (before_live || !is_wanted) &&
        std::ranges::count(rollback_targets, version.name) == 0 &&
        !was_live_lately(store, version, list.history, options.grace))
      chosen.insert(chosen.begin(), version.name);
    before_live |= version.live;
  }
  return chosen;
}

}  // namespace

std::vector<std::string> prune(const std::string& url, const PruneOptions& options) {
  if (!options.versions.empty() && options.grace.count() > 0)
    throw invalid_argument("give --grace or --version, not both");
  VersionStore store(url, options.redis);
  const VersionList list(store);
  std::vector<std::string> names = options.versions.empty()
                                       ? outdated_versions(store, list, options)
                                       : named_to_prune(store, options.versions);
  if (options.dry_run) return names;
  VersionNames all = list.shared;
  all.insert(names.begin(), names.end());
  remove_versions(store, all);
  return names;
}

}  // namespace tensorgraft::embeddings
