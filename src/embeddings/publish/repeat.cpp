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

/// A job may export one source again and again to keep it from expiring. So a version is exported
/// anew once a tenth of its TTL has passed.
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
  if (!found || !wanted.was_staged || !wanted.version.empty()) return found;
  // A plain `promote` follows a staged export, and must not make some other version live. After a
  // rollback of this source it may name the live version, since promoting that changes nothing.
  const std::string promoted = version_to_promote(list).value_or(found->name);
  const bool is_safe = promoted == found->name || (found->rejected && promoted == store.live());
  return is_safe ? found : std::nullopt;
}

}  // namespace tensorgraft::embeddings
