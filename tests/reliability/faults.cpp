// Preloaded into the real program. Names on stderr each call that changes the disk, and at number
// FAULT_STEP of them injects FAULT:
//
//     error    this call fails                  broken     this and all later calls fail
//     short    a write takes half its bytes     full       no call from here on gets space
//     kill     SIGKILL, halfway through a write interrupt  SIGINT
//     pause    SIGSTOP
//
// With FAULT=pause-opening the steps are instead the files opened for reading.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

enum class Needs : bool { nothing, space };

std::atomic<long> steps = 0;

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// `call` makes the real call, and is told whether to do only half of it.
template <typename Call>
long step(const char* name, const char* path, Needs needs, const Call& call) {
  const std::string_view fault = setting("FAULT");
  if ((fault == "pause-opening") != (std::string_view(name) == "open")) return call(false);
  const long past = steps++ - std::strtol(setting("FAULT_STEP").data(), nullptr, 10);
  std::fprintf(stderr, "step %s %s\n", name, path);
  const bool is_full = fault == "full" && (past == 0 || (past > 0 && needs == Needs::space));
  if (is_full || (fault == "error" && past == 0) || (fault == "broken" && past >= 0)) {
    errno = is_full ? ENOSPC : EIO;
    return -1;
  }
  if (past != 0) return call(false);
  if (fault == "kill" && std::string_view(name) == "write") call(true);
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "interrupt") std::raise(SIGINT);
  if (fault.starts_with("pause")) std::raise(SIGSTOP);
  return call(fault == "short");
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const auto call = [&](bool) { return syscall(SYS_openat, AT_FDCWD, path, flags, mode); };
  return (flags & O_ACCMODE) == O_RDONLY ? step("open", path, Needs::nothing, call) : call(false);
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  return step("write", "", Needs::space, [&](bool half) {
    return syscall(SYS_pwrite64, file, bytes, half ? (size + 1) / 2 : size, offset);
  });
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return step("reserve", "", Needs::space,
              [&](bool) { return syscall(SYS_fallocate, file, mode, offset, size); });
}

/// No test cuts the power, so none need wait for the disk.
int fsync(int file) {
  struct stat status{};
  fstat(file, &status);
  return step("sync", S_ISDIR(status.st_mode) ? "directory" : "file", Needs::nothing,
              [](bool) { return 0L; });
}

int close(int file) {
  const bool was_written = (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY;
  const long result = syscall(SYS_close, file);
  return was_written ? step("close", "", Needs::nothing, [&](bool) { return result; }) : result;
}

int rename(const char* from, const char* to) noexcept {
  return step("rename", to, Needs::nothing,
              [&](bool) { return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0); });
}

int mkdir(const char* path, mode_t mode) noexcept {
  return step("mkdir", path, Needs::space,
              [&](bool) { return syscall(SYS_mkdirat, AT_FDCWD, path, mode); });
}

int remove(const char* path) noexcept {
  return step("remove", path, Needs::nothing,
              [&](bool) -> long { return unlink(path) == 0 ? 0 : rmdir(path); });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
