#include "embeddings/versions/switches.h"

#include <ranges>

#include "base/errors.h"
#include "embeddings/versions/census.h"
#include "embeddings/versions/succession.h"
#include "embeddings/versions/versions.h"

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

/// The live version is the answer only if it is the newest, as when a promotion is repeated.
std::string version_to_promote(VersionStore& store) {
  const std::vector<Version> all = VersionList(store).versions;
  const bool newest_is_live = !all.empty() && all.back().live;
  for (const Version& version : std::views::reverse(all)) {
    if (version.staged || (version.live && newest_is_live)) return version.name;
    if (version.state != VersionState::expired && !version.live) break;
  }
  throw not_found("the newest version is not staged. See `embeddings versions`")
      .with_hint("--version names another")
      .in_file(store.client().name());
}

}  // namespace

void promote(VersionStore& store, const std::string& version, std::span<const std::string> accept) {
  const VersionReader reader(store, version);
  const Manifest& manifest = reader.manifest();
  const auto approve = [&](const History& history) {
    Auditor auditor(accept);
    check_succession(manifest, history, {accept_flag("run")}, auditor);
    auditor.require_closed();
  };
  approve(History(store));
  require_all_keys(store, reader);
  if (store.live() == version) return;
  History::make_live(store, {manifest, false, [&] { store.published_text(version); }, approve});
}

std::string promote(const std::string& url, const PromoteOptions& options) {
  VersionStore store(url, options.redis);
  std::string version = options.version.empty() ? version_to_promote(store) : options.version;
  promote(store, version, options.accept);
  return version;
}

std::string rollback(const std::string& url, const std::string& version,
                     const RedisOptions& redis) {
  VersionStore store(url, redis);
  const VersionReader reader(store, version.empty() ? version_before_live(store) : version);
  const Manifest& manifest = reader.manifest();
  require_all_keys(store, reader);
  History::make_live(store, {manifest, true, [&] { store.published_text(manifest.version); }});
  return manifest.version;
}

}  // namespace tensorgraft::embeddings
