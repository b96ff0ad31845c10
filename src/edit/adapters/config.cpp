#include "edit/adapters/config.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/settings.h"
#include "edit/substitution.h"
#include "formats/neighbours.h"

namespace tensorgraft {
namespace {

/// Any other `use_*` or `*_config` that is set is a variant, also one that PEFT has yet to add.
constexpr auto plain_options = std::to_array<std::string_view>(
    {"use_rslora", "use_dora", "eva_config", "megatron_config", "runtime_config", "loftq_config",
     "corda_config", "astra_config", "lora_ga_config"});
constexpr auto variant_options = std::to_array<std::string_view>(
    {"layer_replication", "alora_invocation_tokens", "trainable_token_indices"});

bool is_set(const Json& value) {
  switch (value.type()) {
    case Json::Type::null: return false;
    case Json::Type::boolean: return value.boolean();
    case Json::Type::array: return !value.array().empty();
    case Json::Type::object: return !value.object().empty();
    default: return true;
  }
}

std::span<const Json> items_of(const Json* list) {
  return list != nullptr ? list->array() : std::span<const Json>();
}

bool ends_in_segments(std::string_view name, std::string_view ending) {
  return name == ending || name.ends_with(formatted(".{}", ending));
}

void require_plain_sum(const Json& config) {
  for (const Json& value : config.object()) {
    const std::string_view key = last_segment(value.key(), '.');
    const bool is_text = value.type() == Json::Type::string;
    if (key == "peft_type" && is_text && value.string() != "LORA") {
      throw unimplemented("the adapter's peft_type is {}, and only LORA is merged",
                          in_quotes(value.string()));
    }
    if (key == "init_lora_weights" && is_text && changes_base_weights(value.string())) {
      throw unimplemented(
          "the adapter's init_lora_weights is {}, which changed the base weights too, so it is no "
          "plain sum. PEFT makes one of it when it is saved with "
          "path_initial_model_for_weight_conversion",
          in_quotes(value.string()));
    }
    const bool is_variant = key.starts_with("use_") || key.ends_with("_config")
                                ? !is_among(key, plain_options)
                                : is_among(key, variant_options);
    if (is_variant && is_set(value))
      throw unimplemented("the adapter uses {}, so it is no plain sum", in_quotes(key));
  }
}

}  // namespace

AdapterConfig::AdapterConfig(const Traits& traits, std::string_view adapter) {
  if (const auto text = traits.metadata.find("lora_adapter_metadata");
      text != traits.metadata.end()) {
    json_ = Json::parse(text->second);
    is_by_component_ = json_->find("r") == nullptr;
  } else if (traits.settings && traits.settings->adapter_config) {
    json_ = *traits.settings->adapter_config;
  } else if (const std::optional<Path> folder = folder_of(traits)) {
    Path file = folder->child(adapter_config_name);
    if (is_plain_file_name(adapter) && folder->child(adapter).child(adapter_config_name).is_file())
      file = folder->child(adapter).child(adapter_config_name);
    if (file.is_file())
      json_ = within_file(file.text(), [&] { return Json::read_file(*file.open()); });
  }
  if (json_) require_plain_sum(*json_);
}

const Json* AdapterConfig::find(std::string_view key, std::string_view module) const {
  if (!json_) return nullptr;
  return json_->find(is_by_component_ ? child_of(split(module, '.')[0], key, '.') : key);
}

/// The first pattern that matches the module's last segments overrides the key.
const Json* AdapterConfig::setting_for(std::string_view module, std::string_view key,
                                       std::string_view patterns) const {
  const std::string_view path = module.substr(is_by_component_ ? module.find('.') + 1 : 0);
  if (const Json* all = find(patterns, module)) {
    for (const Json& pattern : all->object()) {
      if (Substitution(formatted(R"(^(?:.*\.)?(?:{})$)", pattern.key()), "").apply(path))
        return &pattern;
    }
  }
  return find(key, module);
}

std::optional<double> AdapterConfig::alpha_for(std::string_view module, std::int64_t rank) const {
  const Json* stated = setting_for(module, "r", "rank_pattern");
  if (stated != nullptr && stated->integer() != rank) {
    throw invalid_argument("the update has rank {}, but {} says {}, so it is another adapter's",
                           rank, adapter_config_name, stated->integer());
  }
  const Json* alpha = setting_for(module, "lora_alpha", "alpha_pattern");
  return alpha != nullptr ? std::optional(alpha->real()) : std::nullopt;
}

bool AdapterConfig::flag(std::string_view key, std::string_view module) const {
  const Json* value = find(key, module);
  return value != nullptr && value->boolean();
}

bool AdapterConfig::saves_copy_of(std::string_view name) const {
  return std::ranges::any_of(items_of(find("modules_to_save")), [&](const Json& module) {
    return contains(name, module.string() + ".");
  });
}

std::vector<std::string> AdapterConfig::parameters_of(std::string_view module) const {
  std::vector<std::string> names;
  for (const Json& target : items_of(find("target_parameters", module))) {
    const std::string name(last_segment(target.string(), '.'));
    if (ends_in_segments(child_of(module, name, '.'), target.string()) &&
        std::ranges::count(names, name) == 0)
      names.push_back(name);
  }
  return names;
}

bool AdapterConfig::is_for_language_model() const {
  const Json* mapping = find("auto_mapping");
  const Json* kind = mapping != nullptr ? mapping->find("base_model_class") : find("task_type");
  return kind != nullptr &&
         (contains(kind->string(), "LM") || contains(kind->string(), "Generation"));
}

bool AdapterConfig::knows_expert_layouts() const {
  const Json* version = find("peft_version");
  return version != nullptr && !natural_less(version->string(), "0.22");
}

}  // namespace tensorgraft
