#pragma once

#include <functional>

namespace tensorgraft {

/// While one lives, this thread calls `check` whenever a store or a long read keeps it waiting.
class CancellationScope {
 public:
  explicit CancellationScope(std::function<void()> check);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  /// Calls the `check` of this thread's innermost scope, if it has one.
  static void check();

 private:
  std::function<void()> check_;
  const CancellationScope* outer_;
};

}  // namespace tensorgraft
