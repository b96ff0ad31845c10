#pragma once

#include <optional>
#include <span>
#include <string>

#include "embeddings/versions/versions.h"

namespace tensorgraft::embeddings {

/// What promote() takes when no version is named: the newest staged one, or the live one if that
/// has been promoted already. A staged version that is older than the live one opens the check
/// `run`.
std::optional<std::string> version_to_promote(const VersionList& list);

/// promote(), for a version that is named. With `dry_run` it only checks.
void promote(VersionStore& store, const std::string& version, std::span<const std::string> accept,
             bool dry_run = false);

}  // namespace tensorgraft::embeddings
