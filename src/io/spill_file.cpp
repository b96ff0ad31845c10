#include "io/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "io/file_system.h"

namespace tensorgraft {

bool SpillFile::has_room(std::uint64_t size) {
  return ::access(temporary_directory(), W_OK) == 0 &&
         local_file_system().free_space(temporary_directory()).value_or(0) / 2 >= size;
}

void SpillFile::write(std::uint64_t offset, Bytes bytes) {
  if (bytes.empty()) return;
  if (const std::scoped_lock lock(mutex_); !file_) file_ = std::make_unique<Descriptor>();
  file_->write(offset, bytes);
}

void SpillFile::read(std::uint64_t offset, MutableBytes out) const {
  if (!out.empty()) file_->read(offset, out);
}

void SpillFile::release(std::uint64_t offset, std::uint64_t size) const {
  if (size == 0) return;
  // A file system that cannot punch holes frees the room when the job ends.
  ::fallocate(file_->number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset), static_cast<off_t>(size));
}

}  // namespace tensorgraft
