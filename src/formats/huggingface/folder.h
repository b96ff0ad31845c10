#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

/// A model folder: weights in one file or in shards with an index, beside config and tokenizer.
namespace tensorgraft::huggingface {

struct WeightNames {
  std::string_view stem;
  std::string_view extension;

  std::string single() const { return std::string(stem) += extension; }
  std::string index() const { return single() + ".index.json"; }
};

inline constexpr WeightNames safetensors_names{"model", ".safetensors"};
inline constexpr WeightNames torch_names{"pytorch_model", ".bin"};
/// In the order in which transformers looks for them.
inline constexpr std::array all_weight_names{safetensors_names, torch_names};

inline constexpr std::string_view config_name = "config.json";

FormatReader reader();

/// Each tensor's name with its shard's, in the order of the index.
std::vector<std::pair<std::string, std::string>> read_weight_map(const Source& index);

/// A folder when the path is one or shards are asked for; else a single file.
Destination file_or_folder(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& options);

struct FileContext {
  bool in_folder;
  const SaveOptions& options;
  /// For notes, and to say that the extras are carried.
  WritePlan& plan;
};

/// Lays out one file of weights. The segments may refer to the checkpoint.
using LayOut = Segments (*)(const Checkpoint& checkpoint, const FileContext& context);

WritePlan plan_files(const Checkpoint& checkpoint, const Destination& destination,
                     const SaveOptions& options, const WeightNames& names, LayOut lay_out);

}  // namespace tensorgraft::huggingface
