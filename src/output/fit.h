#pragma once

#include <string>
#include <vector>

#include "formats/writer.h"

namespace tensorgraft {

/// The checkpoint as `writer` can hold it. What is lost goes into `notes`; what would change a
/// value is an error.
Checkpoint fit_to_format(const Checkpoint& checkpoint, const FormatWriter& writer, Ties ties,
                         std::vector<std::string>& notes);

}  // namespace tensorgraft
