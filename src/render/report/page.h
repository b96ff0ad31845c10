#pragma once

#include <string>
#include <string_view>

#include "base/json_writer.h"
#include "io/path.h"
#include "tensorgraft/checkpoint.h"

// What the page of a checkpoint and the page of a graft have in common.

namespace tensorgraft::report {

/// page.html with its style and scripts inlined by the build. `@data@` marks where the data goes.
extern const std::string_view page;

/// Begins the page's data with the members on the checkpoint whose tensors it lists.
JsonWriter begin_data(const Checkpoint& checkpoint);

/// Begins a tensor's row, which is an array, since keys would be most of a large page. model.js
/// names these fields, and each view those that follow.
void begin_row(JsonWriter& json, const Checkpoint& checkpoint, const Entry& entry);

std::string page_with(std::string_view data);

/// Whether nothing is at `path`, or an empty file, or one that starts with `start`.
bool is_free_or_starts_with(const Path& path, std::string_view start);

}  // namespace tensorgraft::report
