#pragma once

#include <set>
#include <string>

#include "io/source.h"

// The permissions of new local files.

namespace tensorgraft {

/// The most that an output may allow: no one may read it who may not read all of its inputs.
class PermissionLimit {
 public:
  /// Narrows the limit to those who may read this file too. A file that is not local has no effect.
  void narrow_to(const Source& file);
  /// Removes the permissions beyond the limit from a file or a directory. A hard link keeps its
  /// own.
  void apply_to(const std::string& path) const;

 private:
  bool others_may_read_ = true;
  bool group_may_read_ = true;
  /// The groups of the files that only their groups may read.
  std::set<unsigned> groups_;
};

/// Gives `to` the mode, group and owner of `from`, as far as the system allows. A hard link keeps
/// its own, which are another file's too.
void copy_permissions(const std::string& from, const std::string& to);

}  // namespace tensorgraft
