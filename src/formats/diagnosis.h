#pragma once
#include "formats/reader.h"

// Says what a file is when it is no checkpoint.

namespace tensorgraft {

/// For a path that no reader claims, or a directory in which none claims a file.
Error unrecognised(const Candidate& candidate);

/// The error itself, unless its file turns out to be what a failed download leaves in a file's
/// place. Readers claim such files by their names, and then find only that they make no sense.
Error diagnosed(const Error& error, FileSystem& files);

}  // namespace tensorgraft
