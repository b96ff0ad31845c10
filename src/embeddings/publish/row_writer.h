#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "embeddings/delta/changes.h"
#include "embeddings/store/claim.h"
#include "embeddings/store/keys.h"

namespace tensorgraft::embeddings {

/// Sends the keys of a version's tables. Threads may share it, each with its own client.
class RowWriter {
 public:
  RowWriter(const VersionStore& store, const Manifest& manifest, const Changes& changes,
            const Claim& claim)
      : store_(store), manifest_(manifest), changes_(changes), claim_(claim) {}

  /// Writes those rows of the batch that the version does not share, and returns their number.
  std::int64_t write(const Batch& batch, const RowIds& ids, Bytes rows, redis::Client& client);
  /// Writes the rows that are still waiting, and the digests and indexes.
  void finish(redis::Client& client);

 private:
  struct Pending {
    std::vector<std::pair<std::string, std::string>> values;
    std::size_t bytes = 0;
  };

  /// Collects scattered keys until they are worth a round trip.
  void queue(std::string_view key, std::string value, redis::Client& client);
  void send(const Pending& pending, redis::Client& client) const;

  const VersionStore& store_;
  const Manifest& manifest_;
  const Changes& changes_;
  const Claim& claim_;
  std::mutex mutex_;
  Pending pending_;
};

}  // namespace tensorgraft::embeddings
