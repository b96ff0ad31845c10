#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/writer.h"

/// A model folder: weights in one file or in shards with an index, beside config and tokenizer.
namespace tensorgraft::model_folder {

struct WeightNames {
  std::string_view stem;
  std::string_view extension;

  std::string single() const { return std::string(stem) += extension; }
  std::string index() const { return single() + ".index.json"; }
};

/// The order is that in which loaders look for them.
enum class Container : std::uint8_t { safetensors, torch };

/// What one library calls its weights, in each Container.
using Library = std::array<WeightNames, 2>;

inline constexpr auto libraries = std::to_array<Library>({
    {{{"model", ".safetensors"}, {"pytorch_model", ".bin"}}},
    {{{"diffusion_pytorch_model", ".safetensors"}, {"diffusion_pytorch_model", ".bin"}}},
    {{{"adapter_model", ".safetensors"}, {"adapter_model", ".bin"}}},
});

struct FoundWeights {
  const Library* library;
  /// The single file, or the index.
  Path path;
};

std::optional<FoundWeights> weights_in(const Path& folder);

inline constexpr std::string_view config_name = "config.json";

/// A folder when the path is one or shards are asked for; else a single file.
Destination file_or_folder(const Path& path, const Checkpoint& checkpoint,
                           const SaveOptions& options);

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
