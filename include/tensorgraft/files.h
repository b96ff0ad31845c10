#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorgraft/audit.h"
#include "tensorgraft/checkpoint.h"
#include "tensorgraft/job.h"

namespace tensorgraft {

/// Opens whatever a user would type: a file, a TensorFlow prefix or one of its files, a training
/// directory, a SavedModel, a Hugging Face folder, an archive, or a spec. Content decides the
/// format. Reads the index only, and throws when a file that it names is missing or too short.
Checkpoint open(const std::string& path);

/// How to write tied names in a format that cannot alias.
enum class Ties : std::uint8_t {
  as_stored,  ///< A copy for every stored name; implied names stay implied.
  copy,       ///< A copy for every name, implied ones too.
  record,     ///< One copy, with the other names in the metadata where the format has any.
};

/// From "copy" or "record". Throws invalid_argument.
Ties parse_ties(std::string_view name);

struct SaveOptions {
  /// "tf", "torch", "dcp", "safetensors" or "npz"; or "keras", "hdf5", "onnx", "graphdef" or "flax"
  /// for a copy of such a file with other values. Empty: by a telling extension, else the
  /// checkpoint's own. A distributed checkpoint stays one unasked only as the result of a graft.
  std::string format{};
  /// Starts a new data file rather than pass this size. 0: one file.
  std::uint64_t shard_size = 0;
  Ties ties = Ties::as_stored;
  /// For torch: leave out what `torch.load(weights_only=True)` would refuse.
  bool weights_only = false;
  /// Replace an existing output, which may be the very checkpoint being saved.
  bool force = false;
  /// Flush to the disk before publishing.
  bool sync = true;
  /// Make every check that needs no tensor bytes, and write nothing.
  bool dry_run = false;
  JobOptions job{};
  /// For TensorFlow: hard-link the data files that hold unchanged tensors, rather than copy them.
  /// Those are not read, and keep their stored checksums.
  bool link = false;
  /// The checks to close, each as `KIND` or `KIND=GLOB`. `force` closes none.
  std::vector<std::string> accept{};
  /// For TensorFlow: make the output the latest in a state file that names other checkpoints.
  bool latest = false;
};

struct SaveResult {
  std::string format;
  /// What to give to open(), or to the framework.
  std::string path;
  std::vector<std::string> files;
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  /// What the format could not hold, and casts that overflowed.
  std::vector<std::string> notes;
  /// Empty, since an open check is thrown as a CheckError.
  std::vector<Check> checks{};
  /// After a merge of adapters: how much of their update the rounding to the weights' dtype lost,
  /// as the ratio of two norms over a sample. Empty in a dry run.
  std::optional<double> update_lost{};
};

/// Writes the checkpoint, whole or not at all. Every stored checksum that the values depend on is
/// checked first. Equal inputs give equal bytes. Throws CheckError while a check is open.
SaveResult save(const Checkpoint& checkpoint, const std::string& path,
                const SaveOptions& options = {});

/// Completes a save() to `path` that a crash cut short within its final renames, and tells whether
/// there was one. On a local disk, the next save() would put the old checkpoint back instead.
bool complete_interrupted_save(const std::string& path);

}  // namespace tensorgraft
