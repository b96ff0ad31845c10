#include "base/fork_guard.h"

#include <pthread.h>

namespace tensorgraft {
namespace {

/// It prefers the writer, or threads whose guards overlap could hold a fork off for good.
constexpr pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

pthread_rwlock_t& fork_lock() {
  static pthread_rwlock_t lock = unlocked;
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { ::pthread_rwlock_wrlock(&lock); },
                       [] { ::pthread_rwlock_unlock(&lock); }, [] { lock = unlocked; });
  return lock;
}

}  // namespace

ForkGuard::ForkGuard() { ::pthread_rwlock_rdlock(&fork_lock()); }

ForkGuard::~ForkGuard() { ::pthread_rwlock_unlock(&fork_lock()); }

}  // namespace tensorgraft
