#pragma once

#include <optional>

#include "embeddings/versions/versions.h"

namespace tensorgraft::embeddings {

/// The finished version that an export of `wanted` would only repeat. If `wanted` has a name, that
/// is the version of its name. Otherwise it has the same source, and is live, staged or rolled
/// back.
std::optional<Version> find_repeated(VersionStore& store, const Manifest& wanted);

}  // namespace tensorgraft::embeddings
