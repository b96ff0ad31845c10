#include "embeddings/versions/versions.h"

#include <algorithm>
#include <ranges>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "embeddings/versions/census.h"

namespace tensorgraft::embeddings {
namespace {

Version describe_version(VersionStore& store, const Manifest& manifest, VersionState state,
                         bool is_live, const History& history) {
  const std::string& name = manifest.version;
  const bool is_complete = state == VersionState::complete;
  const auto left =
      manifest.ttl ? store.time_left(is_complete ? store.manifest_key(name) : store.claim_key(name))
                   : std::nullopt;
  const bool is_outside_history =
      is_complete && !is_live &&
      std::ranges::count(history.versions(), name, &Manifest::version) == 0;
  const bool is_staged = is_outside_history && store.exists(store.staged_key(name));
  return {.name = name,
          .state = state,
          .live = is_live,
          .created = manifest.created,
          .time_left =
              left ? std::optional(std::chrono::ceil<std::chrono::seconds>(*left)) : std::nullopt,
          .layout = manifest.layout,
          .tables = manifest.infos(),
          .rejected = is_outside_history && !is_staged,
          .staged = is_staged,
          .base = manifest.base,
          .dense = manifest.dense_infos(),
          .provenance = manifest.provenance};
}

Status status_of(VersionStore& store, const VersionReader& live,
                 std::optional<std::chrono::seconds> max_age) {
  const Manifest& manifest = live.manifest();
  Status status{describe_version(store, manifest, VersionState::complete, true, History(store)),
                std::max(time_now() - manifest.created, std::chrono::seconds(0))};
  if (max_age && status.age > *max_age) {
    status.problems.push_back(formatted("version {} was exported {} ago, and the limit is {}",
                                        in_quotes(manifest.version), human_duration(status.age),
                                        human_duration(*max_age)));
  }
  if (const std::optional<std::string> loss = find_loss(store, live)) {
    // A version that was pruned meanwhile is gone, not damaged.
    store.require_published(manifest.version);
    status.problems.push_back(*loss + ". An export without --delta replaces it");
  }
  return status;
}

}  // namespace

VersionList::VersionList(VersionStore& store) : history(store) {
  const std::optional<std::string> live = store.served();
  VersionNames needed;
  // A version depends only on older ones.
  std::vector<Manifest> registered = store.registered();
  for (Manifest& manifest : std::views::reverse(registered)) {
    const VersionState state = store.state_of(manifest.version);
    const bool is_live = manifest.version == live;
    if (state != VersionState::expired || is_live) {
      needed.insert(manifest.depends_on.begin(), manifest.depends_on.end());
    } else if (needed.contains(manifest.version)) {
      shared.insert(manifest.version);
      continue;
    }
    versions.push_back(describe_version(store, manifest, state, is_live, history));
    summaries.push_back(std::move(manifest));
  }
  std::ranges::reverse(versions);
  std::ranges::reverse(summaries);
}

std::vector<std::string> rollback_path(VersionStore& store, const History& history) {
  std::vector<std::string> names;
  for (const Manifest& manifest : std::views::reverse(history.versions())) {
    if (store.exists(store.manifest_key(manifest.version))) names.push_back(manifest.version);
  }
  return names;
}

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
  return VersionList(store).versions;
}

Status status(const std::string& url, std::optional<std::chrono::seconds> max_age,
              const RedisOptions& redis) {
  VersionStore store(url, redis);
  for (;;) {
    const std::optional<std::string> name = store.live();
    try {
      return status_of(store, VersionReader(store, ""), max_age);
    } catch (const Error& error) {
      if (!is_about_version(error)) throw;
      if (store.live() == name) return {.live = {}, .problems = {error.cause()}};
    }
  }
}

}  // namespace tensorgraft::embeddings
