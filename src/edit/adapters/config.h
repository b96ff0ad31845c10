#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/json.h"
#include "formats/folder_weights.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

using model_folder::adapter_config_name;

/// PEFT's settings of an adapter. Without a file, each has PEFT's default, and alpha is unknown.
class AdapterConfig {
 public:
  AdapterConfig() = default;
  /// From the metadata that diffusers writes, from a live model, or else from an
  /// adapter_config.json beside the weights or in the subfolder `adapter`. Throws unimplemented for
  /// a variant that is no plain sum.
  AdapterConfig(const Traits& traits, std::string_view adapter);

  /// `module` is a path in the plain model. Throws invalid_argument if the config has another rank
  /// for it, and so is another adapter's.
  std::optional<double> alpha_for(std::string_view module, std::int64_t rank) const;
  bool flag(std::string_view key, std::string_view module = {}) const;
  /// Whether `modules_to_save` has a module above that tensor, which was then trained as a copy.
  bool saves_copy_of(std::string_view name) const;
  /// The names that `target_parameters` gives to parameters of that module.
  std::vector<std::string> parameters_of(std::string_view module) const;
  /// Whether the model that it was trained on has an output layer for tokens.
  bool is_for_language_model() const;
  /// Whether it is from a PEFT that is known to tell `[E, in, out]` from `[E, out, in]`.
  bool knows_expert_layouts() const;

 private:
  const Json* find(std::string_view key, std::string_view module = {}) const;
  const Json* setting_for(std::string_view module, std::string_view key,
                          std::string_view patterns) const;

  std::optional<Json> json_;
  /// diffusers puts a component's name before each key, and before each of its modules.
  bool is_by_component_ = false;
};

}  // namespace tensorgraft
