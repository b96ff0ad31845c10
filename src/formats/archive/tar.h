#pragma once

#include <string_view>

#include "formats/archive/member_files.h"
#include "io/damage.h"

// Tar files in the V7, ustar, GNU and pax dialects. No library gives the offsets to read in place.

namespace tensorgraft::archive {

bool starts_like_tar(std::string_view head);

/// Adds the files and links, from the headers alone. Damage to a header ends the list, and a member
/// that is cut short keeps what is there.
void add_tar_members(const SourcePtr& tar, MemberFiles& files, Damage& damage);

}  // namespace tensorgraft::archive
