#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/file_stamp.h"
#include "io/source.h"

namespace tensorgraft {

/// Remembers which local file each of some paths led to.
class FileWatch {
 public:
  /// Remembers the file that is there now. Does nothing if there is none.
  void add(const std::string& path);
  /// Remembers the file that was opened, whatever is at its path now. Does nothing unless it is
  /// local.
  void add(const Source& file);

  /// A path that no longer leads to its file.
  std::optional<std::string> replaced() const;
  /// A path whose file has been replaced or written to. One that is only gone does not count.
  std::optional<std::string> rewritten() const;

 private:
  std::multimap<std::string, FileStamp> stamps_;
};

}  // namespace tensorgraft
