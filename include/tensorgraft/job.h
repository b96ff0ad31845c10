#pragma once

#include <cstdint>
#include <functional>

namespace tensorgraft {

struct Progress {
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// The resources that a call which reads tensor values may use. Its threads end before it returns.
struct JobOptions {
  /// 0 means one thread for each core. Results never depend on the number.
  unsigned threads = 0;
  /// The budget for the data buffers of all threads together. Threads and blocks shrink to fit it.
  std::uint64_t max_memory = std::uint64_t{64} << 20;
  /// Called on the calling thread, about 20 times a second. Throw from it to cancel the job:
  /// the exception reaches the caller, and no output is left behind.
  std::function<void(const Progress&)> on_progress;
};

}  // namespace tensorgraft
