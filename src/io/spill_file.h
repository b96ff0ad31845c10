#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "io/descriptor.h"

namespace tensorgraft {

/// One nameless file in TMPDIR for all that a job spills, made by the first write. Threads may use
/// it at once, for different bytes.
class SpillFile {
 public:
  /// Whether TMPDIR could take so many bytes, and as many again for other programs.
  static bool has_room(std::uint64_t size);

  /// Returns the offset of `size` bytes that are the caller's own.
  std::uint64_t reserve(std::uint64_t size) { return size_.fetch_add(size); }
  void write(std::uint64_t offset, Bytes bytes);

  // These two are for bytes that have been written.

  void read(std::uint64_t offset, MutableBytes out) const;
  /// Gives their room on the disk back.
  void release(std::uint64_t offset, std::uint64_t size) const;

 private:
  std::atomic<std::uint64_t> size_ = 0;
  /// Guards the making of the file.
  std::mutex mutex_;
  std::unique_ptr<Descriptor> file_;
};

}  // namespace tensorgraft
