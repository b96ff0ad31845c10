#include "io/spill_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <utility>

namespace tensorgraft {

bool SpillFile::has_room(std::uint64_t size) {
  struct statvfs disk{};
  return ::access(temporary_directory(), W_OK) == 0 &&
         ::statvfs(temporary_directory(), &disk) == 0 && disk.f_bavail * disk.f_frsize / 2 >= size;
}

std::uint64_t SpillFile::reserve(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (!file_) file_ = std::make_unique<Descriptor>();
  return std::exchange(size_, size_ + size);
}

void SpillFile::release(std::uint64_t offset, std::uint64_t size) const {
  // A file system that cannot punch holes frees the room when the job ends.
  ::fallocate(file_->number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset), static_cast<off_t>(size));
}

}  // namespace tensorgraft
