#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "io/descriptor.h"

namespace tensorgraft {

/// Room for a job's intermediate results: first in memory, and beyond that in a nameless file in
/// TMPDIR. Threads may use it at once, for different bytes.
class Spool {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  explicit Spool(std::size_t memory_bytes);

  Range reserve(std::uint64_t size) { return {size_.fetch_add(size), size}; }
  void write(std::uint64_t offset, Bytes bytes);
  Range append(Bytes bytes);

  void read(std::uint64_t offset, MutableBytes out) const;
  std::string read(Range range) const;

 private:
  /// How many of `size` bytes from `offset` lie in memory.
  std::size_t in_memory(std::uint64_t offset, std::size_t size) const;

  std::size_t memory_bytes_;
  std::unique_ptr<std::byte[]> memory_;  // NOLINT(modernize-avoid-c-arrays)
  std::atomic<std::uint64_t> size_ = 0;
  std::mutex mutex_;
  std::unique_ptr<Descriptor> file_;
};

}  // namespace tensorgraft
