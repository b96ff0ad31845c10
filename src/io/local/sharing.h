#pragma once

#include <cstdint>
#include <string>

#include "io/descriptor.h"
#include "io/source.h"

// Two ways for a new local file to have the bytes of an old one without a copy.

namespace tensorgraft {

/// Gives the very file that was opened another name. With `sync`, its bytes are then on the disk.
void hard_link(const Source& file, const std::string& path, bool sync);

/// Makes `to` share the whole blocks of `from`, and copies the ends. False when the file system
/// cannot, or when the bytes would lie elsewhere within their blocks.
bool clone_range(const SourceRange& from, const Descriptor& to, std::uint64_t offset);

/// Gives `to` the mode, group and owner of `from`, as far as the system allows. A hard link keeps
/// its own, which are another file's too.
void copy_permissions(const std::string& from, const std::string& to);

}  // namespace tensorgraft
