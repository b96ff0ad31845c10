#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "io/source.h"

namespace tensorgraft {

/// Remembers which local file each of some paths led to.
class FileWatch {
 public:
  /// As it is now. Nothing is remembered of a path that leads nowhere.
  void add(const std::string& path);
  /// As it was when it was opened.
  void add(const Source& file);

  /// A path that no longer leads to its file.
  std::optional<std::string> replaced() const;
  /// A path whose file has been replaced or written to. One that is only gone does not count.
  std::optional<std::string> rewritten() const;

 private:
  struct Stamp {
    std::uint64_t inode;
    std::int64_t size;
    std::int64_t seconds;
    std::int64_t nanoseconds;

    bool operator==(const Stamp&) const = default;
  };

  /// Of an open file, or else of a path.
  static std::optional<Stamp> stamp_of(const std::string& path, int descriptor = -1);

  std::multimap<std::string, Stamp> stamps_;
};

}  // namespace tensorgraft
