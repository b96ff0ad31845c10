#include "embeddings/publish/repeat.h"

#include <algorithm>

#include "embeddings/versions/switches.h"

namespace tensorgraft::embeddings {
namespace {

bool has_same_content(const Manifest& old, const Manifest& wanted) {
  const auto settings = [](const Manifest& one) {
    return std::tie(one.layout, one.ttl, one.provenance.step, one.provenance.metadata);
  };
  const auto meaning = [](const StoredTable& table) {
    return std::tie(table.role, table.name, table.strategy, table.shape, table.unknown_id);
  };
  return settings(old) == settings(wanted) &&
         std::ranges::equal(old.tables, wanted.tables, [&](const auto& a, const auto& b) {
           return meaning(a) == meaning(b) && a.has_rows_of(b);
         });
}

/// A job may export one source again and again so that a version with a time to live stays there.
bool needs_renewal(const Version& version, const Manifest& manifest) {
  return manifest.ttl && !version.rejected &&
         version.time_left.value_or(std::chrono::seconds(0)) * 10 < *manifest.ttl * 9;
}

}  // namespace

std::optional<Version> find_repeated(VersionStore& store, const Manifest& wanted) {
  const VersionList list(store);
  std::optional<Version> found;
  for (std::size_t i = 0; i < list.versions.size() && !(found && found->live); ++i) {
    const Version& version = list.versions[i];
    const Manifest& summary = list.summaries[i];
    const bool is_candidate = wanted.version.empty()
                                  ? (version.live || version.staged || version.rejected) &&
                                        summary.provenance.source == wanted.provenance.source &&
                                        !needs_renewal(version, summary)
                                  : version.name == wanted.version;
    // An export that was killed just before its switch has left its claim.
    if (is_candidate && version.state == VersionState::complete &&
        has_same_content(summary, wanted) &&
        (!version.rejected || !store.exists(store.claim_key(version.name))))
      found = version;
  }
  // The `promote` that follows must not take another version.
  if (found && wanted.was_staged && wanted.version.empty() &&
      version_to_promote(list).value_or(found->name) != found->name) {
    // Unless that changes nothing, and the source stays rolled back.
    if (!found->rejected || version_to_promote(list) != store.live()) return std::nullopt;
  }
  return found;
}

}  // namespace tensorgraft::embeddings
