#pragma once

#include <span>
#include <string>

#include "base/json_writer.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// As the enumerator is spelled.
const char* name_of(ErrorKind kind);

/// What `--json` prints in place of a result: the audit of a CheckError, and otherwise
/// `{"ok": false, "error": {kind, file, tensor, message}}`.
std::string error_json(const Error& error);

/// Appends each problem as `{file, tensor, cause}` to an array that the caller has begun.
void write_problems(JsonWriter& json, std::span<const Error> problems);

}  // namespace tensorgraft
