#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "io/descriptor.h"

namespace tensorgraft {

/// One nameless file in TMPDIR for all that a job spills, made on first use. Threads may use it at
/// once, for different bytes.
class SpillFile {
 public:
  /// Whether TMPDIR could take so many bytes, and as many again for other programs.
  static bool has_room(std::uint64_t size);

  /// Returns the offset of that many bytes.
  std::uint64_t reserve(std::uint64_t size);
  /// Gives their room on the disk back.
  void release(std::uint64_t offset, std::uint64_t size) const;

  void write(std::uint64_t offset, Bytes bytes) const { file_->write(offset, bytes); }
  void read(std::uint64_t offset, MutableBytes out) const { file_->read(offset, out); }

 private:
  std::mutex mutex_;
  std::unique_ptr<Descriptor> file_;
  std::uint64_t size_ = 0;
};

}  // namespace tensorgraft
