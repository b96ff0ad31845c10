#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "io/spill_file.h"

namespace tensorgraft {

/// Room for a job's intermediate results: a SpillFile whose first `memory_bytes` are kept in memory
/// instead, so a small job makes no file. Threads may use it at once, for different bytes.
class Spool {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  explicit Spool(std::size_t memory_bytes);

  Range reserve(std::uint64_t size) { return {file_.reserve(size), size}; }
  void write(std::uint64_t offset, Bytes bytes);
  Range append(Bytes bytes);

  void read(std::uint64_t offset, MutableBytes out) const;
  std::string read(Range range) const;

 private:
  /// How many of `size` bytes from `offset` lie in memory.
  std::size_t in_memory(std::uint64_t offset, std::size_t size) const;

  std::size_t memory_bytes_;
  std::unique_ptr<std::byte[]> memory_;  // NOLINT(modernize-avoid-c-arrays)
  SpillFile file_;
};

}  // namespace tensorgraft
