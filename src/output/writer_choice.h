#pragma once

#include <string>

#include "formats/writer.h"

namespace tensorgraft {

/// The writer of the `requested` format or, if that is empty, of the path's extension, and
/// otherwise of the checkpoint's own format. Throws invalid_argument when the extension names a
/// format that the output would not have.
const FormatWriter& choose_writer(const Checkpoint& checkpoint, const Path& path,
                                  const std::string& requested);

/// Throws invalid_argument when the writer needs an original file that the checkpoint lacks, or
/// cannot do `--link`.
void require_usable(const FormatWriter& writer, const Checkpoint& checkpoint, const Path& path,
                    const SaveOptions& options);

}  // namespace tensorgraft
