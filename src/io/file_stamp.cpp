#include "io/file_stamp.h"

#include <sys/stat.h>

namespace tensorgraft {
namespace {

FileStamp stamp_from(const struct stat& status) {
  return {S_ISREG(status.st_mode), status.st_ino, static_cast<std::uint64_t>(status.st_size),
          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

FileStamp FileStamp::of(const Descriptor& file) {
  struct stat status{};
  if (::fstat(file.number(), &status) != 0) throw system_error("examine it", file.name());
  return stamp_from(status);
}

std::optional<FileStamp> FileStamp::at(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return stamp_from(status);
}

}  // namespace tensorgraft
