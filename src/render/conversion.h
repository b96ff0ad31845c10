#pragma once

#include <map>
#include <string>

#include "tensorgraft/error.h"
#include "tensorgraft/files.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {

/// "Wrote 46 tensors, ..."
std::string summary_of(const SaveResult& result, bool dry_run);

/// By the origin of each tensor that was joined to another: the origin that the result kept.
using JoinedOrigins = std::map<std::string, std::string>;

/// What edits made of `before`, and where that went. As text, only a dry run lists every change.
/// `problems` are those that a salvage met.
std::string render_conversion(const Checkpoint& before, const Checkpoint& after,
                              const SaveResult& result, bool dry_run, Rendering rendering,
                              std::span<const Error> problems = {},
                              const JoinedOrigins& joined = {});

}  // namespace tensorgraft
