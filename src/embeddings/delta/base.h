#pragma once

#include <optional>
#include <string>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// The version that a delta shares rows with, or why there is none.
struct Base {
  std::optional<Manifest> manifest;
  std::string reason_for_none{};
};

/// Tries `version`, or the live one for "". `servers` is the present ServerHealth::fingerprint().
Base find_base(VersionStore& store, const std::string& version, const std::string& servers);

/// Throws not_found when the base is gone. A prune spares the rows that a claimed version shares,
/// so if this passes once the delta has its claim, they are all there and will stay.
void require_base(VersionStore& store, const Manifest& base);

}  // namespace tensorgraft::embeddings
