#pragma once

#include <string>

#include "io/source.h"

namespace tensorgraft {

/// Opens a local file for reading. Descriptors are pooled, so thousands may be open at once.
/// A pipe is read into memory, which serves for a map or a spec given as `<(command)`.
SourcePtr open_local_source(const std::string& path);

}  // namespace tensorgraft
