#pragma once

#include <functional>
#include <string>

#include "io/path.h"

namespace tensorgraft {

/// Writes one file, whole or not at all. `make` runs only once it is clear that the file may be
/// written; an existing one is replaced only with `force`.
void write_document(const Path& path, bool force, bool sync,
                    const std::function<std::string()>& make);

}  // namespace tensorgraft
