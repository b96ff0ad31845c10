#include "io/file_watch.h"

namespace tensorgraft {

void FileWatch::add(const std::string& path) {
  if (const std::optional<FileStamp> stamp = FileStamp::at(path)) stamps_.emplace(path, *stamp);
}

void FileWatch::add(const Source& file) {
  const std::shared_ptr<const Descriptor> opened = file.descriptor();
  if (opened) stamps_.emplace(file.name(), FileStamp::of(*opened));
}

std::optional<std::string> FileWatch::replaced() const {
  for (const auto& [path, stamp] : stamps_) {
    const std::optional<FileStamp> now = FileStamp::at(path);
    if (!now || now->inode != stamp.inode) return path;
  }
  return std::nullopt;
}

std::optional<std::string> FileWatch::rewritten() const {
  for (const auto& [path, stamp] : stamps_) {
    if (FileStamp::at(path).value_or(stamp) != stamp) return path;
  }
  return std::nullopt;
}

}  // namespace tensorgraft
