#pragma once

#include <cstdint>
#include <string>

#include "io/descriptor.h"
#include "io/source.h"

// Two ways for a new local file to have the bytes of an old one without a copy.

namespace tensorgraft {

/// Links `path` to the file that was opened, even if its name now leads to another. With `sync`,
/// its bytes are then on the disk.
void hard_link(const Source& file, const std::string& path, bool sync);

/// Makes `to` share the whole blocks of `from`, and copies the ends. False when the file system
/// cannot, or when the bytes would lie elsewhere within their blocks.
bool clone_range(const SourceRange& from, const Descriptor& to, std::uint64_t offset);

}  // namespace tensorgraft
