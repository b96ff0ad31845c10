#pragma once

#include <cstdint>
#include <string>

#include "embeddings/manifest.h"
#include "redis/info.h"

namespace tensorgraft::embeddings {

/// The memory that a version takes for one table, if all of that is on a server like `server`. It
/// errs low, since a server that fills up stops the export anyway, and a refusal cannot be
/// overruled.
std::uint64_t footprint_of(const std::string& prefix, const Manifest& manifest,
                           std::size_t table_id, const redis::Info& server);

}  // namespace tensorgraft::embeddings
