#include "io/local/sharing.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/errors.h"

namespace tensorgraft {

void hard_link(const Source& file, const std::string& path, bool sync) {
  const std::shared_ptr<const Descriptor> opened = file.descriptor();
  if (!opened) throw invalid_argument("only a local file can be linked").in_file(file.name());
  file.check_unchanged();
  // By now its path may lead to another file.
  const std::string itself = formatted("/proc/self/fd/{}", opened->number());
  if (::linkat(AT_FDCWD, itself.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    Error error = system_error("link it", file.name());
    struct stat status{};
    if (::fstat(opened->number(), &status) == 0 && status.st_nlink == 0) {
      throw data_loss("the file changed after it was opened: it was removed or replaced")
          .in_file(file.name());
    }
    throw error.with_hint(
        "--link needs the output on the same file system, and the right to link the input");
  }
  if (sync) opened->sync();
}

bool clone_range(const SourceRange& from, const Descriptor& to, std::uint64_t offset) {
  constexpr std::uint64_t block_bytes = 4096;
  const std::uint64_t head = (0 - offset) % block_bytes;
  if ((from.offset - offset) % block_bytes != 0 || from.size < head + block_bytes) return false;
  const std::shared_ptr<const Descriptor> opened = from.source->descriptor();
  if (!opened || !fits(from.offset, from.size, from.source->size())) return false;
  const std::uint64_t shared = (from.size - head) / block_bytes * block_bytes;
  const file_clone_range request{opened->number(), from.offset + head, shared, offset + head};
  if (::ioctl(to.number(), FICLONERANGE, &request) != 0) return false;
  const auto copy = [&](std::uint64_t start, std::uint64_t end) {
    to.write(offset + start, bytes_of(from.source->read_string(from.offset + start, end - start)));
  };
  copy(0, head);
  copy(head + shared, from.size);
  return true;
}

}  // namespace tensorgraft
