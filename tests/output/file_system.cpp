// Preloaded into the real program, so that no test needs a certain file system to be mounted.
//
// Where the kernel cannot clone, FICLONERANGE copies instead, under the rules of
// ioctl_ficlonerange(2). Each call reports on stderr how many bytes it cloned or wrote.
// Hard links fail as they do between two file systems.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <vector>

namespace {

constexpr unsigned block_bytes = 4096;

bool imitate_clone(int target, const file_clone_range& range) {
  const bool is_aligned =
      (range.src_offset | range.src_length | range.dest_offset) % block_bytes == 0;
  std::vector<char> bytes(range.src_length);
  const auto transfer = [&](long call, long file, unsigned long long offset) {
    return syscall(call, file, bytes.data(), bytes.size(), offset) == std::ssize(bytes);
  };
  return is_aligned && !bytes.empty() && transfer(SYS_pread64, range.src_fd, range.src_offset) &&
         transfer(SYS_pwrite64, target, range.dest_offset);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int ioctl(int file, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const long result = syscall(SYS_ioctl, file, request, argument);
  if (request != FICLONERANGE) return result;
  const auto& range = *static_cast<const file_clone_range*>(argument);
  if (result != 0 && !imitate_clone(file, range)) {
    errno = EINVAL;
    return -1;
  }
  std::fprintf(stderr, "cloned %llu\n", range.src_length);
  return 0;
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  std::fprintf(stderr, "wrote %zu\n", size);
  return syscall(SYS_pwrite64, file, bytes, size, offset);
}

int linkat(int, const char*, int, const char*, int) noexcept {
  errno = EXDEV;
  return -1;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
