#include "embeddings/read/client_pool.h"

#include <algorithm>

namespace tensorgraft::embeddings {

void ClientPool::run(RowScan& scan,
                     const std::function<void(const Batch&, redis::Client&)>& visit) {
  scan.run([&](const Batch& batch) {
    std::list<redis::Client> taken;
    std::unique_lock lock(mutex_);
    if (idle_.empty()) idle_.push_back(prototype_.sibling());
    taken.splice(taken.end(), idle_, idle_.begin());
    lock.unlock();
    taken.front().while_waiting([&worker = batch.worker] { worker.advance(0); });
    visit(batch, taken.front());
    lock.lock();
    idle_.splice(idle_.begin(), taken);
  });
}

bool ClientPool::was_disturbed() const {
  return std::ranges::any_of(idle_, &redis::Client::was_disturbed);
}

}  // namespace tensorgraft::embeddings
