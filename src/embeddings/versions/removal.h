#pragma once

#include <string>

#include "embeddings/store/walk.h"

namespace tensorgraft::embeddings {

/// Closes these versions, and deletes all their keys that no other version needs. A version keeps
/// its name while any key of it is needed, and a later call deletes more. Only deletes, so it works
/// on a full server. Throws invalid_argument for a version that is live.
void remove_versions(VersionStore& store, const VersionNames& names);

/// Removes the expired versions that kept their rows for deltas to share, and so cannot leave that
/// to the server.
void remove_expired_deltas(VersionStore& store);

Error is_live_error(VersionStore& store, const std::string& version);

}  // namespace tensorgraft::embeddings
