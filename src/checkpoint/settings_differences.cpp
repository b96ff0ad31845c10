// Which settings make two models compute something else from the same weights.

#include <array>
#include <utility>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/attention.h"
#include "checkpoint/settings.h"

namespace tensorgraft {
namespace {

using Behaviour = std::map<std::string, std::string>;

/// Behaviours that the code of these model types has, unless their config says otherwise.
constexpr auto conventions = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"positions_start_at_2", "roberta xlm-roberta camembert mpnet longformer bart mbart opt"},
    {"use_parallel_residual", "gpt_neox gptneox falcon"},
});

constexpr auto types_with_norms_less_one = std::to_array<std::string_view>(
    {"gemma", "gemma2", "gemma3", "gemma3_text", "nemotron", "qwen3_next"});

/// Settings::behaviour, with what the model's type and library imply.
Behaviour full_behaviour_of(const Settings& settings) {
  Behaviour values = settings.behaviour;
  if (values.contains("rope_theta") && settings.file == "config.json")
    values.emplace("rope_type", "default");
  if (settings.heads) {
    values["heads"] = std::to_string(*settings.heads);
    values["key_value_heads"] = std::to_string(settings.key_value_heads.value_or(*settings.heads));
  }
  const AttentionLayout layout(&settings);
  const bool is_known = layout.rotary != RotaryLayout::unknown;
  if (is_known || (!settings.file.empty() && !settings.model_type.empty())) {
    for (const auto& [convention, types] : conventions)
      values.emplace(convention,
                     is_among(settings.model_type, split(types, ' ')) ? "true" : "false");
  }
  if (const std::optional<bool> is_less_one = stores_norms_less_one(settings))
    values.emplace(norms_less_one, *is_less_one ? "true" : "false");
  if (is_known && layout.head_size > 0) {
    const double share =
        static_cast<double>(layout.rotary_size) / static_cast<double>(layout.head_size);
    values["partial_rotary_factor"] = formatted("{}", layout.rotates() ? share : 0.0);
  }
  return values;
}

/// A type of model that lacks one of the `other`'s multipliers multiplies by 1.
void add_unit_multipliers(Behaviour& own, const Behaviour& other) {
  for (const auto& [key, value] : other) {
    if (is_multiplier_setting(key)) own.emplace(key, "1");
  }
}

}  // namespace

std::optional<bool> stores_norms_less_one(const Settings& settings) {
  if (settings.library.empty()) return std::nullopt;
  // GGUF's converters have added the one.
  return settings.library == "transformers" &&
         is_among(settings.model_type, types_with_norms_less_one);
}

std::vector<std::string> differences_in_function(const Settings& source, const Settings& target) {
  Behaviour before = full_behaviour_of(source);
  Behaviour after = full_behaviour_of(target);
  if (source.model_type != target.model_type) {
    add_unit_multipliers(after, before);
    add_unit_multipliers(before, after);
  }
  std::vector<std::string> differences;
  for (const auto& [key, value] : before) {
    const auto found = after.find(key);
    if (found == after.end() || found->second == value) continue;
    if (key == "key_value_heads" && source.heads != target.heads) continue;
    differences.push_back(
        formatted("{} is {} in the source and {} in the target", key, value, found->second));
  }
  return differences;
}

}  // namespace tensorgraft
