#pragma once

#include <optional>
#include <string>

#include "formats/runs.h"
#include "io/path.h"

// The cache of huggingface_hub. A model has a folder `models--ORG--NAME` there, with one subfolder
// of `snapshots` for each commit, and one file in `refs` for each branch or tag.

namespace tensorgraft::hub_cache {

/// What `ORG/NAME[@REVISION][/FILE]` or `NAME[@REVISION[/FILE]]` stands for. Empty if the text is a
/// path that exists, is no such id, or names a model that is not cached. Throws not_found if the
/// model is cached, but not that revision or file.
std::optional<Subfolder> find(const Path& given);

/// The result of find(), or else the path itself. For inputs only.
Path resolved(const Path& given);

/// The snapshot that refs/main names, or else the only one. Empty for a folder that is no cached
/// model's. Throws where it cannot tell.
std::optional<Subfolder> snapshot_in(const Path& folder);

/// For a path at which something was not found: how to get it from the Hub, if the text looks like
/// an id rather than a file. May be empty.
std::string hint_for_missing(const Path& given);

/// Throws invalid_argument if the output lies in a cached model's folder, whose other readers take
/// its files for those of the Hub.
void require_outside(const Path& output);

}  // namespace tensorgraft::hub_cache
