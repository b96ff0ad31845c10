#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/bytes.h"
#include "io/descriptor.h"

namespace tensorgraft {

/// What the compressed members of one archive keep between reads, in a fixed amount of memory. Any
/// thread may use it.
class InflateCache {
 public:
  using Chunk = std::shared_ptr<const std::string>;

  /// A number that no other stream of this cache has.
  std::uint64_t new_stream() { return streams_++; }
  /// The chunk if it is among the most recently used, or else what `inflate` gives. Threads that
  /// want one chunk at the same time share one call.
  Chunk chunk(std::uint64_t stream, std::uint64_t number,
              const std::function<std::string()>& inflate);

  /// Keeps bytes for as long as the cache lives, and returns their place. All but the first few
  /// megabytes go into a nameless file.
  std::uint64_t keep(Bytes bytes);
  void read_kept(std::uint64_t place, MutableBytes out);

 private:
  struct Slot {
    std::pair<std::uint64_t, std::uint64_t> key;
    std::mutex mutex;
    Chunk bytes;
  };

  std::atomic<std::uint64_t> streams_ = 0;
  std::mutex mutex_;
  /// The most recently used first.
  std::deque<std::shared_ptr<Slot>> slots_;
  std::string kept_;
  std::unique_ptr<Descriptor> file_;
  /// The file's size. It lies in shared memory, since a child of fork() appends to the same file.
  std::shared_ptr<std::atomic<std::uint64_t>> file_bytes_;
};

}  // namespace tensorgraft
