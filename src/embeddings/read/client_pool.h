#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "embeddings/row_scan.h"
#include "redis/client.h"

namespace tensorgraft::embeddings {

/// A client for each thread of a RowScan. The connections are kept from one scan to the next.
class ClientPool {
 public:
  explicit ClientPool(const redis::Client& client) : prototype_(client.sibling()) {}

  /// RowScan::run(), with a client. Waiting for a server ends when the job is cancelled.
  void run(RowScan& scan, const std::function<void(const Batch&, redis::Client&)>& visit);

  /// Whether any client had to send a command again. Must not be called during run().
  bool was_disturbed() const;

 private:
  redis::Client prototype_;
  std::mutex mutex_;
  std::list<redis::Client> idle_;
};

}  // namespace tensorgraft::embeddings
