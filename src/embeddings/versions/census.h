#pragma once

#include <optional>
#include <string>

#include "embeddings/read/version_reader.h"

namespace tensorgraft::embeddings {

/// How many pages of a table's index are not there.
std::int64_t count_lost_pages(VersionStore& store, const Manifest& manifest, std::size_t id);

/// Counts the keys that a version needs, and says what it has lost. Empty when it is whole.
std::optional<std::string> find_loss(VersionStore& store, const VersionReader& version);

/// Throws data_loss unless the version is whole.
void require_all_keys(VersionStore& store, const VersionReader& version);

}  // namespace tensorgraft::embeddings
