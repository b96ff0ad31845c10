#include "embeddings/versions/switches.h"

#include "base/errors.h"
#include "embeddings/versions/census.h"
#include "embeddings/versions/succession.h"

namespace tensorgraft::embeddings {
namespace {

std::string version_before_live(VersionStore& store) {
  const History history(store);
  for (const std::string& name : rollback_path(store, history)) {
    if (history.live() == nullptr || name != history.live()->version) return name;
  }
  throw not_found(
      "there is no complete version before the live one that was not rolled back. "
      "See `embeddings versions`")
      .in_file(store.client().name());
}

}  // namespace

std::optional<std::string> version_to_promote(const VersionList& list) {
  std::optional<std::string> newest_if_live;
  for (std::size_t i = list.versions.size(); i-- > 0;) {
    const Version& version = list.versions[i];
    if (version.rejected && !newest_if_live) break;
    // A promotion that is repeated must not go on to an older version.
    if (version.staged || (version.live && list.summaries[i].was_staged)) return version.name;
    if (version.live) newest_if_live = version.name;
  }
  return newest_if_live;
}

void promote(VersionStore& store, const std::string& version, std::span<const std::string> accept,
             bool dry_run) {
  const VersionReader reader(store, version);
  const Manifest& manifest = reader.manifest();
  const auto approve = [&](const History& history) {
    Auditor auditor(accept);
    check_succession(manifest, history, {accept_flag("run")}, auditor);
    auditor.require_closed();
  };
  approve(History(store));
  require_all_keys(store, reader);
  if (dry_run || store.live() == version) return;
  History::make_live(store, {.to = manifest,
                             .is_rollback = false,
                             .require_whole = [&] { store.require_published(version); },
                             .approve = approve});
}

std::string promote(const std::string& url, const PromoteOptions& options) {
  VersionStore store(url, options.redis);
  const std::optional<std::string> version =
      options.version.empty() ? version_to_promote(VersionList(store)) : options.version;
  if (!version) {
    throw not_found("the newest version is not staged. See `embeddings versions`")
        .with_hint("--version names another")
        .in_file(store.client().name());
  }
  promote(store, *version, options.accept);
  return *version;
}

std::string rollback(const std::string& url, const std::string& version,
                     const RedisOptions& redis) {
  VersionStore store(url, redis);
  const VersionReader reader(store, version.empty() ? version_before_live(store) : version);
  const Manifest& manifest = reader.manifest();
  require_all_keys(store, reader);
  const auto require_whole = [&] { store.require_published(manifest.version); };
  History::make_live(store, {.to = manifest, .is_rollback = true, .require_whole = require_whole});
  return manifest.version;
}

}  // namespace tensorgraft::embeddings
