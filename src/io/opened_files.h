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

  /// A digest of the names, sizes and versions of the files.
  std::string digest() const;
  /// The path of a local file that has been replaced or removed since it was opened.
  std::optional<std::string> replaced() const { return watch_.replaced(); }
  /// Adds the files to the enclosing OpenedFiles of this thread, which does not see them otherwise.
  void pass_on() const;

 private:
  OpenedFiles* outer_;
  std::set<std::string> files_;
  FileWatch watch_;
};

}  // namespace tensorgraft
