#include "checkpoint/settings.h"

#include <array>

#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "codec/json.h"

namespace tensorgraft {
namespace {

template <typename T>
struct Setting {
  T Settings::* member;
  /// Ours, then those of transformers, Meta and GGUF. The first that a config has counts.
  std::string_view keys;

  std::string_view name() const { return keys.substr(0, keys.find(' ')); }
};

constexpr auto text_settings = std::to_array<Setting<std::string>>({
    {&Settings::model_type, "model_type general.architecture"},
    {&Settings::dtype, "dtype torch_dtype"},
    {&Settings::quantization, "quantization quant_method"},
});

constexpr auto count_settings = std::to_array<Setting<std::optional<std::int64_t>>>({
    {&Settings::layers, "layers num_hidden_layers num_layers n_layer n_layers block_count"},
    {&Settings::width, "width hidden_size d_model n_embd dim embedding_length"},
    {&Settings::heads, "heads num_attention_heads num_heads n_head n_heads attention.head_count"},
    {&Settings::key_value_heads,
     "key_value_heads num_key_value_heads n_kv_heads attention.head_count_kv"},
    {&Settings::experts, "experts num_local_experts num_experts n_routed_experts expert_count"},
    {&Settings::vocabulary, "vocabulary vocab_size"},
    {&Settings::classes, "classes id2label num_labels num_classes"},
});

constexpr Setting<std::optional<bool>> tie_setting{&Settings::tied_embeddings,
                                                   "tied_embeddings tie_word_embeddings"};

/// Keeps the values that `values` has already.
void add_scalars(const Json* object, std::map<std::string, std::string>& values) {
  if (object == nullptr || object->type() != Json::Type::object) return;
  for (const Json& item : object->object()) {
    if (item.type() == Json::Type::string) values.emplace(item.key(), item.string());
    if (item.type() == Json::Type::integer)
      values.emplace(item.key(), std::to_string(item.integer()));
    if (item.type() == Json::Type::boolean)
      values.emplace(item.key(), item.boolean() ? "true" : "false");
    if (item.type() == Json::Type::object && item.key() == "id2label")
      values.emplace(item.key(), std::to_string(item.object().size()));
  }
}

}  // namespace

SettingsPtr settings_in(const std::map<std::string, std::string>& values, std::string file) {
  Settings settings;
  const auto value_of = [&](const auto& setting) {
    for (const std::string_view key : split(setting.keys, ' ')) {
      // GGUF puts the model's type before a key.
      for (const std::string& spelling :
           {std::string(key), formatted("{}.{}", settings.model_type, key)}) {
        if (const auto found = values.find(spelling); found != values.end()) return found->second;
      }
    }
    return std::string();
  };
  for (const auto& setting : text_settings) settings.*setting.member = value_of(setting);
  for (const auto& setting : count_settings)
    settings.*setting.member = parse_unsigned(value_of(setting));
  if (const std::string tied = value_of(tie_setting); !tied.empty())
    settings.tied_embeddings = tied == "true";
  if (settings == Settings()) return nullptr;
  settings.file = std::move(file);
  return std::make_shared<const Settings>(std::move(settings));
}

SettingsPtr settings_in(const Json& config, std::string file) {
  std::map<std::string, std::string> values;
  // A model of several modalities keeps the sizes of its language model in text_config.
  for (const Json* part : {&config, config.find("text_config"), config.find("quantization_config")})
    add_scalars(part, values);
  return settings_in(values, std::move(file));
}

void write_settings(JsonWriter& json, const Settings& settings) {
  json.begin_object();
  for (const auto& setting : text_settings) {
    const std::string& text = settings.*setting.member;
    if (!text.empty()) json.key(setting.name()).string(text);
  }
  for (const auto& setting : count_settings) {
    if (const auto& count = settings.*setting.member) json.key(setting.name()).integer(*count);
  }
  if (settings.tied_embeddings) json.key(tie_setting.name()).boolean(*settings.tied_embeddings);
  json.end();
}

std::optional<std::string> stale_vocabulary_note(const Traits& traits, const Shape& before,
                                                 const Shape& after) {
  if (!traits.settings || traits.settings->file.empty() || before.size() != after.size())
    return std::nullopt;
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (before[axis] != traits.settings->vocabulary || after[axis] == before[axis]) continue;
    return formatted("{} still has vocab_size {}. Set it to {} for the result to load",
                     traits.settings->file, before[axis], after[axis]);
  }
  return std::nullopt;
}

}  // namespace tensorgraft
