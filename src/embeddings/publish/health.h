#pragma once

#include <map>
#include <string>
#include <vector>

#include "audit/auditor.h"
#include "embeddings/store/store.h"
#include "redis/info.h"

namespace tensorgraft::embeddings {

/// A snapshot of each primary's INFO, taken as an export begins. A server that evicts answers OK to
/// every write and makes room by dropping rows, including the live version's.
class ServerHealth {
 public:
  explicit ServerHealth(redis::Client& client);

  /// Throws limit_exceeded unless the fraction `share` of the version fits on every node.
  void require_room(VersionStore& store, const Manifest& manifest, double share) const;
  /// Opens a check when a node may evict keys of the version, now or while it is live.
  void check_eviction(const Manifest& manifest, Auditor& auditor) const;
  /// Tells of a node that does not answer INFO.
  std::vector<std::string> notes() const;

  /// Changes whenever a node restarts, is replaced or evicts a key. Empty when a node does not
  /// tell.
  std::string fingerprint() const;
  /// Whether a node is known to have restarted or been replaced since that fingerprint. It may then
  /// have the keys of an older version that had the same name.
  bool has_restarted_since(std::string_view earlier) const;

  /// Throws data_loss when a node has evicted keys since the snapshot. Otherwise returns whether
  /// that proves that nothing was lost: all nodes answer INFO, and none has restarted or changed.
  bool check(redis::Client& client) const;

  /// Waits until the replicas have all that was written so far, also those that have dropped out
  /// since the snapshot. Opens a check when they make no progress for the client's time-out.
  void await_replicas(redis::Client& client, Auditor& auditor) const;

 private:
  struct Node {
    redis::Address address;
    redis::Info info;
    /// Empty when the node does not tell. "noeviction" when its memory has no limit.
    std::string eviction_policy;
  };

  /// By the node's name.
  std::map<std::string, Node> nodes_;
};

}  // namespace tensorgraft::embeddings
