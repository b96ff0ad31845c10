#include "io/local/permissions.h"

#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "io/descriptor.h"

namespace tensorgraft {

void PermissionLimit::narrow_to(const Source& file) {
  const std::shared_ptr<const Descriptor> opened = file.descriptor();
  struct stat status{};
  if (!opened || ::fstat(opened->number(), &status) != 0 || !S_ISREG(status.st_mode) ||
      (status.st_mode & S_IROTH) != 0)
    return;
  others_may_read_ = false;
  group_may_read_ &= (status.st_mode & S_IRGRP) != 0;
  groups_.insert(status.st_gid);
}

void PermissionLimit::apply_to(const std::string& path) const {
  struct stat made{};
  if (others_may_read_ || ::stat(path.c_str(), &made) != 0 ||
      (S_ISREG(made.st_mode) && made.st_nlink > 1))
    return;
  const bool keeps_group = group_may_read_ && groups_ == std::set<unsigned>{made.st_gid};
  ::chmod(path.c_str(), made.st_mode & (S_ISGID | S_IRWXU | (keeps_group ? S_IRWXG : 0)));
}

void copy_permissions(const std::string& from, const std::string& to) {
  struct stat old{};
  struct stat made{};
  if (::stat(from.c_str(), &old) != 0 || ::stat(to.c_str(), &made) != 0 || made.st_nlink > 1)
    return;
  // The old group's rights must not pass to another group, which gets those of everyone else.
  const bool keeps_group = old.st_gid == made.st_gid || ::chown(to.c_str(), -1, old.st_gid) == 0;
  const mode_t others = old.st_mode & S_IRWXO;
  const mode_t group = keeps_group ? old.st_mode & S_IRWXG : others << 3;
  ::chmod(to.c_str(), (old.st_mode & S_IRWXU) | group | others);
  if (old.st_uid != made.st_uid) std::ignore = ::chown(to.c_str(), old.st_uid, -1);
}

}  // namespace tensorgraft
