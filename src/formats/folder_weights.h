#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/path.h"

// Which files of a model folder its library takes the weights from.

namespace tensorgraft::model_folder {

inline constexpr std::string_view config_name = "config.json";
inline constexpr std::string_view adapter_config_name = "adapter_config.json";
/// It lists the components of a diffusers pipeline.
inline constexpr std::string_view pipeline_index_name = "model_index.json";

/// The order is that in which loaders look for them.
enum class Container : std::uint8_t { safetensors, torch, flax };

struct Library {
  /// For each Container.
  std::array<std::string_view, 3> stems;
  /// Whether it takes an index before a single file.
  bool prefers_index = false;
};

/// transformers, diffusers and PEFT.
inline constexpr auto libraries = std::to_array<Library>({
    {{"model", "pytorch_model", "flax_model"}},
    {{"diffusion_pytorch_model", "diffusion_pytorch_model", "diffusion_flax_model"}, true},
    {{"adapter_model", "adapter_model", "adapter_model"}},
});
inline constexpr const Library* adapter_library = &libraries.back();

/// What a library calls one set of weights.
struct WeightNames {
  const Library* library = libraries.data();
  Container container = Container::safetensors;
  /// Such as "fp16". Empty for the plain weights.
  std::string variant{};

  /// Empty unless `file` is the single file or the index of some such set.
  static std::optional<WeightNames> of(std::string_view file);

  std::string single() const;
  std::string index() const;
  std::string shard(std::size_t number, std::size_t count) const;

  /// The single file, or the index and its shards, as far as they are in `folder`.
  std::vector<std::string> files_in(const Path& folder) const;
  /// The files in `folder` that the library would load in place of these weights.
  std::vector<std::string> files_preferred_in(const Path& folder) const;
};

/// The single file or the index that the folder's library opens. If the folder has only variants,
/// that of the one variant; with several it throws invalid_argument.
std::optional<Path> weights_in(const Path& folder);

/// The weights of a PEFT adapter in the folder, which may have a whole model too.
std::optional<Path> adapter_in(const Path& folder);

/// Whether the text of a file name is that of an index of shards.
bool is_index_name(std::string_view name);

}  // namespace tensorgraft::model_folder
