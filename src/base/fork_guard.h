#pragma once

namespace tensorgraft {

/// While any thread holds one, fork() waits. So a child inherits no lock that was taken under it,
/// and no data that was half changed. A thread may hold only one at a time.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace tensorgraft
