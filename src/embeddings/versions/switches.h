#pragma once

#include <span>
#include <string>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// promote(), for a version that is named.
void promote(VersionStore& store, const std::string& version, std::span<const std::string> accept);

}  // namespace tensorgraft::embeddings
