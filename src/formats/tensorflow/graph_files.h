#pragma once

#include "formats/writer.h"

// The graphs that lie beside a bundle: a `.meta` file, and a SavedModel's. Each has the names, the
// dtypes and the shapes of its variables baked in.

namespace tensorgraft::tensorflow {

/// Whether the checkpoint is a SavedModel whose graph still fits its tensors.
bool is_whole_saved_model(const Checkpoint& checkpoint);

/// Plans the copies of the input's graphs that still fit, and what becomes of those at `prefix`.
/// `whole` is for a folder that is to be a SavedModel, in which the plan's names then start.
void add_graph_files(const Checkpoint& checkpoint, const Path& prefix, bool whole, WritePlan& plan);

}  // namespace tensorgraft::tensorflow
