#pragma once

#include <string>

#include "tensorgraft/files.h"

namespace tensorgraft::cli {

/// Call before opening the inputs: the output may be one of them, and after a crash it cannot be
/// opened until its switch is complete.
void recover(const std::string& output, const SaveOptions& options);

/// save(), with Ctrl-C deferred and the notes printed.
SaveResult write(const Checkpoint& checkpoint, const std::string& output,
                 const SaveOptions& options);

}  // namespace tensorgraft::cli
