#pragma once

#include <string>
#include <vector>

#include "formats/writer.h"
#include "io/output.h"

namespace tensorgraft {

// The steps of save(), for other outputs of several files.

/// The files that the output displaces, index first. Throws unless it may.
std::vector<std::string> displaced_files(const WritePlan& plan, const Path& directory, bool force);
void require_space(Path directory, std::uint64_t bytes);
/// Stages the plan's files and verifies what was read for them.
Overflows write_files(const WritePlan& plan, Output& output, std::uint64_t bytes,
                      const SaveOptions& options);

}  // namespace tensorgraft
