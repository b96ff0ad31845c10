#pragma once

#include <set>
#include <string>

#include "io/source.h"

namespace tensorgraft {

/// While one lives, it notes every file that this thread opens: checkpoints, but also rules, maps
/// and vocabularies. Two processes that did the same with equal files have made the same plan.
class OpenedFiles {
 public:
  OpenedFiles();
  OpenedFiles(const OpenedFiles&) = delete;
  OpenedFiles& operator=(const OpenedFiles&) = delete;
  ~OpenedFiles();

  /// For file systems to call.
  static void note(const Source& file);

  /// Of their names, sizes and versions.
  std::string digest() const;

 private:
  OpenedFiles* outer_;
  std::set<std::string> files_;
};

}  // namespace tensorgraft
