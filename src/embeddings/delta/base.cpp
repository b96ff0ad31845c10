#include "embeddings/delta/base.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "embeddings/delta/row_digests.h"
#include "embeddings/versions/census.h"

namespace tensorgraft::embeddings {
namespace {

std::optional<std::string> objection_to(VersionStore& store, const VersionReader& base,
                                        const std::string& servers) {
  const Manifest& manifest = base.manifest();
  const auto can_be_compared = [&](const StoredTable& table) {
    return !table.layers.empty() || table.digests || !stores_digests(manifest, table);
  };
  if (manifest.rows_expire())
    return formatted("the rows of version {} expire", in_quotes(manifest.version));
  if (!std::ranges::all_of(manifest.tables, can_be_compared))
    return formatted("version {} has no digests of its rows", in_quotes(manifest.version));
  // Counting keys takes much longer than all the rest of a delta.
  if (!servers.empty() && manifest.servers == servers) return std::nullopt;
  return find_loss(store, base);
}

}  // namespace

Base find_base(VersionStore& store, const std::string& version, const std::string& servers) {
  try {
    const VersionReader base(store, version);
    const std::optional<std::string> objection = objection_to(store, base, servers);
    return objection ? Base{std::nullopt, *objection} : Base{base.manifest()};
  } catch (const Error& error) {
    if (!is_about_version(error)) throw;
    return {std::nullopt, error.cause()};
  }
}

void require_base(VersionStore& store, const Manifest& base) {
  const std::optional<std::string> text = store.get(store.manifest_key(base.version));
  if (text && store.parse(*text).identity() == base.identity()) return;
  throw not_found("version {}, the base of this delta, is gone. Export again",
                  in_quotes(base.version))
      .in_file(store.client().name());
}

}  // namespace tensorgraft::embeddings
