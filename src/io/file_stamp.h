#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/descriptor.h"

namespace tensorgraft {

/// What must stay the same for a local file to count as unchanged.
struct FileStamp {
  /// Throws when the file cannot be examined.
  static FileStamp of(const Descriptor& file);
  /// Follows links. Empty when the path leads nowhere.
  static std::optional<FileStamp> at(const std::string& path);

  bool operator==(const FileStamp&) const = default;

  bool is_regular;
  std::uint64_t inode;
  std::uint64_t size;
  // The time of the last write.
  std::int64_t seconds;
  std::int64_t nanoseconds;
};

}  // namespace tensorgraft
