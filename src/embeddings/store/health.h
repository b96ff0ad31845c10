#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// A snapshot of each node's memory and eviction count, taken as an export begins. A server that
/// evicts answers OK to every write and makes room by dropping rows, including the live version's.
class Health {
 public:
  explicit Health(redis::Client& client);

  /// Throws limit_exceeded unless the fraction `share` of the version fits on every node.
  void require_room(VersionStore& store, const Manifest& manifest, double share) const;
  /// Warns of an eviction policy that may drop rows later, or of a node that does not answer INFO.
  std::vector<std::string> notes() const;

  /// Throws data_loss when a node has evicted keys since the snapshot. Otherwise returns whether
  /// that proves that nothing was lost: all nodes answer INFO, and none has restarted or changed.
  bool check(redis::Client& client) const;

 private:
  struct Node {
    std::string run_id;
    std::string policy;
    std::uint64_t used_bytes = 0;
    /// maxmemory, or the machine's memory if that is not set. 0 when unknown.
    std::uint64_t limit_bytes = 0;
    bool may_evict = false;
    std::uint64_t evicted_keys = 0;
  };

  /// By the node's name. Empty for a node that does not answer INFO.
  using Nodes = std::map<std::string, std::optional<Node>>;

  static Nodes ask(redis::Client& client);

  Nodes nodes_;
};

}  // namespace tensorgraft::embeddings
