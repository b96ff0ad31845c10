#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "io/path.h"
#include "tensorgraft/error.h"

// The two ways in which Orbax keeps zarr's keys: as files, or in an OCDBT database.

namespace tensorgraft::orbax {

inline constexpr std::string_view manifest_name = "manifest.ocdbt";

/// Where the value of a key lies, which may be past the end of a truncated file. Empty when there
/// is no such key. Throws not_found when the file that should have the value is missing.
using KeyValueStore = std::function<std::optional<SourceRange>(const std::string& key)>;

/// Each key is a file's path.
KeyValueStore files_in(const Path& folder);

/// Reads the whole B+tree of the newest version, and checks its checksums. No value is read that
/// lies outside the tree.
KeyValueStore ocdbt_in(const Path& folder);

/// Throws data_loss for a path that could lead outside the folder.
Path file_within(const Path& folder, std::string_view path);

Error missing_file(const Path& file);

}  // namespace tensorgraft::orbax
