#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "embeddings/pass.h"
#include "embeddings/redis/client.h"

namespace tensorgraft::embeddings {

/// A client for each thread, kept from one pass to the next.
class Crew {
 public:
  explicit Crew(const redis::Client& model) : model_(model.sibling()) {}

  /// Pass::run(), with a client. Waiting for a server ends when the job is cancelled.
  void run(Pass& pass, const std::function<void(const Batch&, redis::Client&)>& visit);

  /// Of any client. Not during a run.
  bool was_disturbed() const;

 private:
  redis::Client model_;
  std::mutex mutex_;
  std::list<redis::Client> idle_;
};

}  // namespace tensorgraft::embeddings
