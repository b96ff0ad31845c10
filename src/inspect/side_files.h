#pragma once

#include <vector>

#include "io/damage.h"
#include "io/path.h"
#include "tensorgraft/checkpoint.h"

// What `verify` looks at beside the files of a checkpoint's own tensors.

namespace tensorgraft {

struct FilesBeside {
  /// Each opens by itself, as an optimizer's state does.
  std::vector<Path> checkpoints;
  /// JSON that a library needs to load the model or to resume its training.
  std::vector<Path> documents;
  /// TensorFlow's graphs, as protobuf messages.
  std::vector<Path> graphs;
};

/// The files that belong with the path `given`, other than those that `checkpoint` reads and those
/// that `damage` already names.
FilesBeside files_beside(const Path& given, const Checkpoint& checkpoint, const Damage& damage);

/// What is wrong with the files in which TFRA keeps the rows of the checkpoint's tables. They have
/// no header or checksum, so only their names and sizes tell.
std::vector<Error> side_table_problems(const Checkpoint& checkpoint);

}  // namespace tensorgraft
