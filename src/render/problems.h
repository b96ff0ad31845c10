#pragma once

#include <span>

#include "base/json_writer.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// Each as `{file, tensor, cause}`, into an array that the caller has begun.
void write_problems(JsonWriter& json, std::span<const Error> problems);

}  // namespace tensorgraft
