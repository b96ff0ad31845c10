#pragma once

#include <optional>
#include <span>

#include "formats/folder_weights.h"
#include "formats/writer.h"

/// A model folder: weights in one file or in shards with an index, beside config and tokenizer.
namespace tensorgraft::model_folder {

/// A folder when the path is one or shards are asked for; else a single file.
Destination file_or_folder(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& options);

/// For a format that is written as a copy: the folder that `path` means, if the original is a model
/// folder. The destination's name is that of the original's weights, or of their index.
std::optional<Destination> folder_of_copy(const Path& path, const Checkpoint& checkpoint);

/// Adds the config and the tokenizer to the plan of such a copy.
void complete_copy(const Checkpoint& checkpoint, const Destination& destination, WritePlan& plan);

struct FileContext {
  bool in_folder;
  const SaveOptions& options;
  /// For notes, and to say that the extras are carried.
  WritePlan& plan;
  /// The entries whose facts this file records: the whole model's in its first file, else none.
  std::span<const Entry> recorded;
  /// Those that a reader of the output will find in its config. May be null.
  const Settings* settings;
};

/// Lays out one file of weights. The segments may refer to the checkpoint.
using LayOut = Segments (*)(const Checkpoint& checkpoint, const FileContext& context);

WritePlan plan_files(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options, Container container, LayOut lay_out);

}  // namespace tensorgraft::model_folder
