#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

// The tensors of a LoRA adapter, as PEFT, diffusers and kohya name them.

namespace tensorgraft {

/// PEFT puts this before the names of the model that it wraps.
inline constexpr std::string_view peft_prefix = "base_model.model.";

/// The name of one of an adapter's own tensors: `MODULE.lora_A[.ADAPTER].weight` and its like.
struct AdapterKey {
  enum class Part : std::uint8_t { down, up, up_bias, magnitude, of_other_method };

  /// Empty for any other name.
  static std::optional<AdapterKey> parse(std::string_view name);
  /// Empty unless it names a factor A, of which each update has one.
  static std::optional<AdapterKey> parse_down(std::string_view name);

  std::string_view module;
  /// What says which part it is, such as "lora_A".
  std::string_view mark;
  Part part;
  /// Only a whole model's state names its adapters.
  std::string_view adapter{};
};

/// Takes out the segments that PEFT adds inside a name, such as `base_layer`. peft_prefix stays.
std::string without_peft_wrappers(std::string_view name);
/// The same without that prefix, and without all that comes before it.
std::string plain_name_of(std::string_view name);

/// For each of `modules_to_save`, PEFT keeps the original beside the copy that it trains.
bool is_untrained_original(const Entry& entry);

/// What an adapter adds to one weight: a multiple of `up @ down`.
struct LowRankUpdate {
  /// The module's path without PEFT's wrappers. kohya writes `_` for each dot, behind a prefix.
  std::string module;
  bool is_kohya = false;
  bool is_embedding = false;
  /// Whether a missing alpha equals the rank, as it does in the files of kohya and diffusers.
  bool has_default_alpha = false;
  /// PEFT's A and B.
  Tensor down;
  Tensor up;
  std::optional<Tensor> up_bias{};
  /// DoRA's length of each output's slice.
  std::optional<Tensor> magnitude{};
  /// kohya stores each module's alpha as a tensor.
  std::optional<Tensor> alpha{};
};

struct Adapter {
  /// Throws unimplemented for a method that is no plain sum, and invalid_argument when the entries
  /// hold several adapters or an update lacks a factor.
  explicit Adapter(std::span<const Entry> entries);

  /// As a whole model's state calls it, such as "default". Otherwise empty.
  std::string name;
  std::vector<LowRankUpdate> updates;
  /// The names of the entries that the updates are made of.
  std::vector<std::string> keys;
  /// All other weights.
  std::vector<Entry> weights;
};

/// Whether the checkpoint is an adapter, without the weights that it adds to.
bool is_adapter_alone(const Checkpoint& checkpoint);

}  // namespace tensorgraft
