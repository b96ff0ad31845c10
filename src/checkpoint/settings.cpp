#include "checkpoint/settings.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/json_writer.h"
#include "base/names.h"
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
    {&Settings::architecture, "architecture architectures"},
    {&Settings::dtype, "dtype torch_dtype"},
    {&Settings::quantization, "quantization quant_method"},
    {&Settings::library, "library"},
});

constexpr auto count_settings = std::to_array<Setting<std::optional<std::int64_t>>>({
    {&Settings::layers, "layers num_hidden_layers num_layers n_layer n_layers block_count"},
    {&Settings::width, "width hidden_size d_model n_embd dim embedding_length"},
    {&Settings::heads, "heads num_attention_heads num_heads n_head n_heads attention.head_count"},
    {&Settings::key_value_heads,
     "key_value_heads num_key_value_heads n_kv_heads num_kv_heads attention.head_count_kv"},
    {&Settings::head_size, "head_size head_dim attention.key_length"},
    {&Settings::rotary_size, "rotary_size rotary_dim rope.dimension_count"},
    {&Settings::experts, "experts num_local_experts num_experts n_routed_experts expert_count"},
    {&Settings::vocabulary, "vocabulary vocab_size"},
    {&Settings::classes, "classes id2label num_labels num_classes"},
});

constexpr Setting<std::optional<bool>> tie_setting{&Settings::tied_embeddings,
                                                   "tied_embeddings tie_word_embeddings"};

/// The behaviours that libraries spell differently, each like Setting::keys.
constexpr auto behaviours = std::to_array<std::string_view>({
    "activation hidden_act hidden_activation activation_function dense_act_fn",
    "norm_epsilon rms_norm_eps layer_norm_eps layer_norm_epsilon norm_eps",
    "rope_theta rotary_emb_base rope.freq_base",
    "rope_type type",
    "rope_factor factor",
    "partial_rotary_factor rotary_pct",
    "use_parallel_residual",
});

/// Any other behaviour is known by a word of the next two lists in its key, unless the key also has
/// one of the `training_words`.
constexpr std::array multiplying_words{"multiplier", "softcap", "logits_scaling", "logit_scale",
                                       "clip_qkv"};
constexpr std::array behaviour_words{"scale_",
                                     "_scalar",
                                     "_scaling",
                                     "window",
                                     "local_attention",
                                     "stride",
                                     "dilation",
                                     "downsample",
                                     "is_decoder",
                                     "causal",
                                     "alibi",
                                     "norm_before",
                                     "pre_norm",
                                     "parallel_",
                                     "norm_topk",
                                     "num_groups",
                                     "per_tok",
                                     "er_attention_heads",
                                     "position_embedding_type",
                                     "max_distance",
                                     "_attention.rope_"};
constexpr std::array training_words{"init", "drop", "loss", "max_window", "_value"};

template <std::size_t count>
bool has_word(std::string_view key, const std::array<const char*, count>& words) {
  return std::ranges::any_of(words, [&](const char* word) { return contains(key, word); });
}

bool is_json_object(const Json* value) {
  return value != nullptr && value->type() == Json::Type::object;
}

/// Empty for a spec, which states its library if that was known.
std::string library_of(const std::map<std::string, std::string>& values, std::string_view file) {
  if (values.contains("general.architecture")) return "gguf";
  if (file == "params.json") return values.contains("n_heads") ? "meta" : "";
  return file == "config.json" && values.contains("model_type") ? "transformers" : "";
}

Shape patch_grid_in(const Json& config) {
  for (const Json* part : {config.find("vision_config"), &config}) {
    if (!is_json_object(part)) continue;
    if (Shape grid = patch_grid_of(*part); !grid.empty()) return grid;
  }
  return sides_in(config.find("patch_grid"));
}

/// One spelling for equal values.
std::string normalised(const std::string& value) {
  if (value == "gelu_pytorch_tanh" || value == "gelu_fast") return "gelu_new";
  return value == "swish" ? "silu" : value;
}

std::vector<std::string> class_names_in(const Json& config) {
  std::vector<std::string> names;
  if (const Json* listed = config.find("class_names");
      listed != nullptr && listed->type() == Json::Type::array) {
    for (const Json& name : listed->array()) names.push_back(name.string());
  }
  const Json* labels = config.find("id2label");
  if (!is_json_object(labels)) return names;
  names.assign(labels->object().size(), "");
  for (const Json& label : labels->object()) {
    const std::uint64_t index = parse_unsigned(label.key()).value_or(names.size());
    if (index >= names.size() || label.type() != Json::Type::string) return {};
    names[index] = label.string();
  }
  const auto is_made_up = [](const std::string& name) { return name.starts_with("LABEL_"); };
  return std::ranges::all_of(names, is_made_up) ? std::vector<std::string>() : names;
}

/// Adds the object's scalar members as text, but replaces none that `values` has already.
void add_scalars(const Json* object, std::map<std::string, std::string>& values,
                 const std::string& prefix = "") {
  if (!is_json_object(object)) return;
  for (const Json& item : object->object()) {
    if (item.type() == Json::Type::string) values.emplace(prefix + item.key(), item.string());
    if (item.type() == Json::Type::integer)
      values.emplace(prefix + item.key(), std::to_string(item.integer()));
    if (item.type() == Json::Type::real)
      values.emplace(prefix + item.key(), formatted("{}", item.real()));
    if (item.type() == Json::Type::boolean)
      values.emplace(prefix + item.key(), item.boolean() ? "true" : "false");
    if (item.type() == Json::Type::null && contains(item.key(), "window"))
      values.emplace(prefix + item.key(), "none");
    if (item.type() == Json::Type::array && item.key() == "architectures" &&
        !item.array().empty() && item.array()[0].type() == Json::Type::string)
      values.emplace(item.key(), item.array()[0].string());
    // Each kind of attention may have rotary settings of its own.
    if (item.type() == Json::Type::object && item.key().ends_with("_attention"))
      add_scalars(&item, values, item.key() + ".");
    if (item.type() == Json::Type::object && item.key() == "id2label")
      values.emplace(prefix + item.key(), std::to_string(item.object().size()));
  }
}

/// One text for equal values, whatever the order of their members.
std::string text_of(const Json& value) {
  const bool is_object = value.type() == Json::Type::object;
  if (value.type() == Json::Type::string) return value.string();
  if (!is_object && value.type() != Json::Type::array) return value.literal();
  std::vector<std::string> items;
  for (const Json& item : is_object ? value.object() : value.array())
    items.push_back((is_object ? item.key() + ": " : "") + text_of(item));
  if (is_object) std::ranges::sort(items);
  return "[" + joined(items, ", ") + "]";
}

/// Adds what changes the function of a PEFT adapter, and no shape shows.
void add_adapter_settings(const Json& config, Settings& settings) {
  if (const Json* is_added = config.find("is_added"); is_added != nullptr && is_added->boolean())
    settings.adapter_config = std::make_shared<const Json>(config);
  for (const char* key :
       {"lora_alpha", "alpha", "alpha_pattern", "use_rslora", "trainable_token_indices",
        "layer_replication", "alora_invocation_tokens"}) {
    const Json* value = config.find(key);
    const std::string text = value != nullptr ? text_of(*value) : "";
    settings.behaviour[key] = text.empty() || text == "[]" || text == "false" ? "not set" : text;
  }
  const Json* start = config.find("init_lora_weights");
  const std::string name =
      start != nullptr && start->type() == Json::Type::string ? start->string() : "";
  settings.behaviour["init_lora_weights"] = changes_base_weights(name) ? name : "plain";
}

/// Adds the behaviour of the model's other parts, such as its `vision_config`, under their keys.
void add_behaviour_of_parts(const Json& config, const Json* text_config, Settings& settings) {
  for (const Json& part : config.object()) {
    if (part.type() != Json::Type::object || &part == text_config) continue;
    // write_settings() has listed it already.
    if (part.key() == "behaviour") add_scalars(&part, settings.behaviour);
    const SettingsPtr own = part.key().ends_with("_config") ? settings_in(part) : nullptr;
    if (!own) continue;
    if (own->heads) settings.behaviour[part.key() + ".heads"] = std::to_string(*own->heads);
    for (const auto& [key, value] : own->behaviour)
      settings.behaviour[formatted("{}.{}", part.key(), key)] = value;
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
  for (const std::string_view keys : behaviours) {
    const Setting<std::string> setting{nullptr, keys};
    if (const std::string value = value_of(setting); !value.empty())
      settings.behaviour.emplace(setting.name(), normalised(value));
  }
  for (const auto& [key, value] : values) {
    if ((has_word(key, behaviour_words) || has_word(key, multiplying_words)) &&
        !has_word(key, training_words) && !key.starts_with(settings.model_type + "."))
      settings.behaviour.emplace(key, value);
  }
  const auto says = [&](const char* key, std::string_view value) {
    return values.contains(key) && values.at(key) == value;
  };
  if (says("use_sliding_window", "false")) settings.behaviour.erase("sliding_window");
  if (says("multi_query", "true") && !says("new_decoder_architecture", "true"))
    settings.key_value_heads = 1;
  // RoBERTa numbers its positions from the id of its padding.
  if (const auto id = values.find("pad_token_id");
      id != values.end() && contains(settings.model_type, "roberta"))
    settings.behaviour.insert(*id);
  if (settings == Settings()) return nullptr;
  if (settings.library.empty()) settings.library = library_of(values, file);
  if (settings.library == "meta" && !file.empty()) {
    settings.behaviour.emplace("activation", "silu");
    settings.behaviour.emplace("rope_theta", "10000");
    settings.behaviour.emplace("rope_type", says("use_scaled_rope", "true") ? "llama3" : "default");
  }
  settings.file = std::move(file);
  return std::make_shared<const Settings>(std::move(settings));
}

const Json* quantization_config_in(const Json& config) {
  for (const Json* part : {&config, config.find("text_config")}) {
    if (!is_json_object(part)) continue;
    for (const char* key : {"quantization_config", "compression_config"}) {
      const Json* found = part->find(key);
      if (is_json_object(found) && !found->object().empty()) return found;
    }
  }
  return nullptr;
}

SettingsPtr settings_in(const Json& config, std::string file) {
  std::map<std::string, std::string> values;
  // A model of several modalities keeps the sizes of its language model in text_config.
  const Json* text = config.find("text_config");
  const Json* quantization = quantization_config_in(config);
  for (const Json* part : {&config, text, quantization}) add_scalars(part, values);
  for (const Json* part : {&config, text}) {
    if (!is_json_object(part)) continue;
    for (const char* key : {"rope_parameters", "rope_scaling"})
      add_scalars(part->find(key), values);
  }
  const SettingsPtr scalars = settings_in(values, file);
  // A live PEFT model has its adapter's config within its own.
  const Json* adapter = config.find("peft_type") != nullptr ? &config : config.find("peft_config");
  if (!is_json_object(adapter)) adapter = nullptr;
  if (!scalars && quantization == nullptr && adapter == nullptr) return nullptr;

  Settings settings = scalars ? *scalars : Settings();
  settings.file = std::move(file);
  if (adapter != nullptr) add_adapter_settings(*adapter, settings);
  settings.class_names = class_names_in(config);
  settings.patch_grid = patch_grid_in(config);
  if (quantization != nullptr)
    settings.quantization_config = std::make_shared<const Json>(*quantization);
  add_behaviour_of_parts(config, text, settings);
  return std::make_shared<const Settings>(std::move(settings));
}

Shape sides_in(const Json* value) {
  constexpr std::int64_t longest = 1 << 24;
  if (value == nullptr) return {};
  const bool is_pair = value->type() == Json::Type::array && value->array().size() == 2;
  Shape sides;
  for (const std::size_t axis : {0, 1}) {
    const Json& side = is_pair ? value->array()[axis] : *value;
    if (side.type() != Json::Type::integer || side.integer() < 1 || side.integer() > longest)
      return {};
    sides.push_back(side.integer());
  }
  return sides;
}

Shape patch_grid_of(const Json& object) {
  const Shape image = sides_in(object.find("image_size"));
  const Shape patch = sides_in(object.find("patch_size"));
  return image.empty() || patch.empty() ? Shape() : Shape{image[0] / patch[0], image[1] / patch[1]};
}

bool changes_base_weights(std::string_view start) {
  constexpr auto harmless =
      std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});
  return !start.empty() && !is_among(lowercase(start), harmless);
}

bool is_multiplier_setting(std::string_view key) { return has_word(key, multiplying_words); }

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
  if (const Shape& grid = settings.patch_grid; !grid.empty())
    json.key("patch_grid").begin_array().integer(grid[0]).integer(grid[1]).end();
  if (!settings.class_names.empty()) json.key("class_names").strings(settings.class_names);
  if (!settings.behaviour.empty()) {
    json.key("behaviour").begin_object();
    for (const auto& [key, value] : settings.behaviour) json.key(key).string(value);
    json.end();
  }
  json.end();
}

}  // namespace tensorgraft
