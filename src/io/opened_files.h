#pragma once

#include <set>
#include <string>

#include "io/file_watch.h"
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
  /// One that is no longer the file at its path, if it is local.
  std::optional<std::string> replaced() const { return watch_.replaced(); }
  /// Adds them to those of the one that lived before, which sees none of them otherwise.
  void pass_on() const;

 private:
  OpenedFiles* outer_;
  std::set<std::string> files_;
  FileWatch watch_;
};

}  // namespace tensorgraft
