#include "io/file_watch.h"

#include <sys/stat.h>

#include "io/descriptor.h"

namespace tensorgraft {

std::optional<FileWatch::Stamp> FileWatch::stamp_of(const std::string& path, int descriptor) {
  struct stat status{};
  if ((descriptor >= 0 ? ::fstat(descriptor, &status) : ::stat(path.c_str(), &status)) != 0)
    return std::nullopt;
  return Stamp{status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void FileWatch::add(const std::string& path) {
  if (const std::optional<Stamp> stamp = stamp_of(path)) stamps_.emplace(path, *stamp);
}

void FileWatch::add(const Source& file) {
  const std::shared_ptr<const Descriptor> opened = file.descriptor();
  if (!opened) return;
  if (const std::optional<Stamp> stamp = stamp_of(file.name(), opened->number()))
    stamps_.emplace(file.name(), *stamp);
}

std::optional<std::string> FileWatch::replaced() const {
  for (const auto& [path, stamp] : stamps_) {
    const std::optional<Stamp> now = stamp_of(path);
    if (!now || now->inode != stamp.inode) return path;
  }
  return std::nullopt;
}

std::optional<std::string> FileWatch::rewritten() const {
  for (const auto& [path, stamp] : stamps_) {
    if (stamp_of(path).value_or(stamp) != stamp) return path;
  }
  return std::nullopt;
}

}  // namespace tensorgraft
