#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

class Json;
class JsonWriter;

/// What a model's config says of it, in words that do not depend on the library that wrote it.
/// Whatever the config leaves out is empty.
struct Settings {
  /// The name of the file beside the weights that says so, such as "config.json".
  std::string file;
  std::string model_type;
  /// The class that has the model and its head, such as "BertForMaskedLM".
  std::string architecture;
  std::string dtype;
  /// The method, such as "gptq".
  std::string quantization;
  /// Whose conventions the weights follow: "transformers", "meta" or "gguf".
  std::string library;
  /// How many patches an image has, down and across. Empty, or two sizes.
  Shape patch_grid;
  /// All that the config says of that method, in the method's own words. A spec does not keep it.
  std::shared_ptr<const Json> quantization_config;
  /// The config of a live PEFT model's adapter, which has no file.
  std::shared_ptr<const Json> adapter_config;
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> key_value_heads;
  std::optional<std::int64_t> head_size;
  /// How many of each head's rows rotate.
  std::optional<std::int64_t> rotary_size;
  std::optional<std::int64_t> experts;
  std::optional<std::int64_t> vocabulary;
  std::optional<std::int64_t> classes;
  /// Whether the output layer is the embedding table.
  std::optional<bool> tied_embeddings;
  /// By their index. Empty when they have only made-up names, such as LABEL_0.
  std::vector<std::string> class_names;
  /// What else changes the model's function and no shape shows, such as "activation". Equal values
  /// are spelled alike. A key of a part of the model has that part in front: "vision_config.heads".
  std::map<std::string, std::string> behaviour;

  bool operator==(const Settings&) const = default;
};

using SettingsPtr = std::shared_ptr<const Settings>;

/// From the scalars of a header, by their keys. Null when none of them is a setting.
SettingsPtr settings_in(const std::map<std::string, std::string>& values, std::string file = {});
/// The same from a config.json, a params.json or what write_settings() wrote.
SettingsPtr settings_in(const Json& config, std::string file = {});

/// The two sizes in a config's `image_size` or `patch_size`, which may be one number. Empty for any
/// other value.
Shape sides_in(const Json* value);
/// The grid that those two members of `object` give. Empty unless it has both.
Shape patch_grid_of(const Json& object);
/// The member of a config.json that says how the weights are quantized, or null.
const Json* quantization_config_in(const Json& config);

/// Whether this value of PEFT's `init_lora_weights` changes the base model's weights, as PiSSA
/// does.
bool changes_base_weights(std::string_view start);

/// Whether the model's norms multiply by one plus their weight. Empty for an unknown library.
std::optional<bool> stores_norms_less_one(const Settings& settings);
/// The first word of the sentence in which differences_in_function() reports that.
inline constexpr std::string_view norms_less_one = "norms_stored_less_one";

/// Whether a key of Settings::behaviour is a factor or a cap, such as `logits_scaling`.
bool is_multiplier_setting(std::string_view key);

/// A sentence for each setting that both sides state differently, and that makes the same weights
/// compute something else.
std::vector<std::string> differences_in_function(const Settings& source, const Settings& target);

void write_settings(JsonWriter& json, const Settings& settings);

}  // namespace tensorgraft
