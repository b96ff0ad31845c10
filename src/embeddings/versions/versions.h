#pragma once

#include <string>
#include <vector>

#include "embeddings/store/history.h"
#include "embeddings/store/walk.h"

namespace tensorgraft::embeddings {

/// The registered versions of a prefix, each with its state as it was read.
struct VersionList {
  explicit VersionList(VersionStore& store);

  History history;
  /// As versions() gives them.
  std::vector<Version> versions;
  /// The summary of each of `versions`.
  std::vector<Manifest> summaries;
  /// The versions that have expired or were pruned, but whose rows other versions still share. They
  /// are not among `versions`.
  VersionNames shared;
};

/// The complete versions of the history, from the live one back.
std::vector<std::string> rollback_path(VersionStore& store, const History& history);

}  // namespace tensorgraft::embeddings
