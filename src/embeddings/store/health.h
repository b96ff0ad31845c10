#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embeddings/store/store.h"

namespace tensorgraft::embeddings {

/// What the nodes tell of their memory, as an export begins. A server that evicts answers OK to
/// every write, and makes room by dropping rows, those of the live version too.
class Health {
 public:
  explicit Health(redis::Client& client);

  /// Throws limit_exceeded unless `share` of the version fits on every node.
  void require_room(VersionStore& store, const Manifest& manifest, double share) const;
  /// On policies that may cost rows later, and nodes that tell nothing.
  std::vector<std::string> notes() const;

  /// Throws data_loss when a node has evicted keys since. Otherwise tells whether that proves that
  /// nothing was lost: all nodes tell, and none has restarted or been replaced.
  bool check(redis::Client& client) const;

 private:
  struct Node {
    std::string run_id;
    std::string policy;
    std::uint64_t used_bytes = 0;
    /// maxmemory, or else the machine's. 0 when unknown.
    std::uint64_t limit_bytes = 0;
    bool may_evict = false;
    std::uint64_t evicted_keys = 0;
  };

  /// By name. Empty for a node that does not tell.
  using Nodes = std::map<std::string, std::optional<Node>>;

  static Nodes ask(redis::Client& client);

  Nodes nodes_;
};

}  // namespace tensorgraft::embeddings
