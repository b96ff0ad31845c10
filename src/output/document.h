#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/path.h"

namespace tensorgraft {

/// Throws already_exists when an output would replace files without `force`.
void require_force(const Path& directory, const std::vector<std::string>& old_files, bool force);

/// Writes one file, whole or not at all. `make` runs only once it is clear that the file may be
/// written; an existing one is replaced only with `force`.
void write_document(const Path& path, bool force, bool sync,
                    const std::function<std::string()>& make);

}  // namespace tensorgraft
