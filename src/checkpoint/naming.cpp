#include "checkpoint/naming.h"

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// TensorFlow 1 names a slot after its optimizer: `kernel/Adam`, `kernel/Adam_1`.
constexpr auto optimizers = std::to_array<std::string_view>({"AMSGrad",
                                                             "AdaMax",
                                                             "Adadelta",
                                                             "Adafactor",
                                                             "Adagrad",
                                                             "AdagradDA",
                                                             "AdagradDecay",
                                                             "Adam",
                                                             "AdamAsync",
                                                             "AdamS",
                                                             "AdamW",
                                                             "AdamWeightDecayOptimizer",
                                                             "Adamax",
                                                             "AddSignOptimizer",
                                                             "Ftrl",
                                                             "GGT",
                                                             "LAMB",
                                                             "LARSOptimizer",
                                                             "LazyAdam",
                                                             "Lion",
                                                             "Momentum",
                                                             "MomentumW",
                                                             "Nadam",
                                                             "PowerSignOptimizer",
                                                             "ProximalAdagrad",
                                                             "RMSProp",
                                                             "RMSprop",
                                                             "SGD",
                                                             "adam_m",
                                                             "adam_v",
                                                             "lamb_m",
                                                             "lamb_v"});

// The kinds of slot, as TensorFlow 1, Keras 2 and Keras 3 spell them.
constexpr auto ftrl_linear_slots =
    std::to_array<std::string_view>({"Ftrl_1", "Ftrl_3", "linear", "_linears"});
/// Keras gives Adagrad's slot the same name.
constexpr auto ftrl_accumulators =
    std::to_array<std::string_view>({"Ftrl", "Ftrl_2", "accumulator", "_accumulators"});
constexpr auto adagrads =
    std::to_array<std::string_view>({"Adagrad", "AdagradDecay", "ProximalAdagrad"});

/// Sorted by the last character of `own`, so that most names are compared with few.
constexpr auto endings = std::to_array<CompanionEnding>({
    {".parametrizations.weight.original0", ".parametrizations.weight.original1", Relation::factor},
    {"weight_scale_2", "weight", Relation::scale},
    {".quant_state.bitsandbytes__nf4", "", Relation::scale},
    {".quant_state.bitsandbytes__fp4", "", Relation::scale},
    {".SCB", ".weight", Relation::scale},
    {"weight_scale", "weight", Relation::scale},
    {"weight_scale", "weight_packed", Relation::scale},
    {"weight_global_scale", "weight_packed", Relation::scale},
    {"weight_shape", "weight_packed", Relation::scale},
    {"weight_g", "weight_v", Relation::factor},
    {"weight_mask", "weight_orig", Relation::factor},
    {".quant_map", "", Relation::scale},
    {".nested_quant_map", "", Relation::scale},
    {"-keys", "-values", Relation::keys},
    {"_scales", "_blocks", Relation::scale},
    {".scales", ".qweight", Relation::scale},
    {".qzeros", ".qweight", Relation::scale},
    {"weight_zero_point", "weight", Relation::scale},
    {"weight_zero_point", "weight_packed", Relation::scale},
    {".scale_weight", ".weight", Relation::scale},
    {".comfy_quant", ".weight", Relation::scale},
    {".weight_format", ".weight", Relation::scale},
    {".lora_A.weight", ".base_layer.weight", Relation::adapter},
    {".lora_B.weight", ".base_layer.weight", Relation::adapter},
    {".lora_A.default.weight", ".base_layer.weight", Relation::adapter},
    {".lora_B.default.weight", ".base_layer.weight", Relation::adapter},
    {"weight_u", "weight_orig", Relation::factor},
    {"weight_v", "weight_orig", Relation::factor},
    {"_scale_inv", "", Relation::scale},
    {".absmax", "", Relation::scale},
    {".nested_absmax", "", Relation::scale},
    {".g_idx", ".qweight", Relation::scale},
    {"weight_g_idx", "weight", Relation::scale},
    {"weight_g_idx", "weight_packed", Relation::scale},
});

constexpr char last_character(const CompanionEnding& ending) { return ending.own.back(); }
static_assert(std::ranges::is_sorted(endings, {}, last_character));

/// companion_name() for `OPTIMIZER.state.KEY.SLOT`, whose weight is `[MODEL.]KEY`.
std::optional<std::string> keyed_state_name(std::string_view name, std::string_view weight,
                                            std::string_view new_weight) {
  const std::size_t start = start_of_state_key(name);
  if (start == std::string_view::npos) return std::nullopt;
  std::string_view key = weight;
  while (!below(name.substr(start), key, '.')) {
    if (!contains(key, ".")) return std::nullopt;
    key.remove_prefix(key.find('.') + 1);
  }
  const std::string_view model = weight.substr(0, weight.size() - key.size());
  if (new_weight.starts_with(model)) {
    new_weight.remove_prefix(model.size());
  } else if (new_weight.ends_with(key)) {
    new_weight = key;
  }
  return std::string(name).replace(start, key.size(), new_weight);
}

}  // namespace

std::size_t start_of_state_key(std::string_view name) {
  constexpr std::string_view mark = ".state.";
  if (name.starts_with(mark.substr(1))) return mark.size() - 1;
  const std::size_t at = name.find(mark);
  return at == std::string_view::npos ? at : at + mark.size();
}

std::string_view variable_path(std::string_view name) {
  cut_suffix(name, variable_suffix);
  return name;
}

bool is_optimizer_class(std::string_view segment) {
  return segment.size() > 2 && is_among(without_serial(segment), optimizers);
}

bool names_optimizer(std::string_view segment) {
  return is_optimizer_class(segment) || contains(lowercase(segment), "optimizer");
}

bool names_metrics(std::string_view segment) {
  return segment.ends_with("metrics") || segment.ends_with("_tracker") ||
         segment.ends_with("_metric");
}

bool names_torch_slot(std::string_view name) {
  // Names have many dots, so a search for the word is the faster.
  if (!contains(name, "tate.")) return false;
  const std::size_t state = name.starts_with("state.") ? 0 : name.find(".state.");
  if (state == std::string_view::npos) return false;
  const std::string owner = lowercase(name.substr(0, state));
  const std::string_view leaf = last_segment(name, '.');
  return contains(owner, "optim") || owner == "opt" || leaf.starts_with("exp_avg") ||
         leaf == "momentum_buffer";
}

bool names_positions(std::string_view name) {
  return contains(name, "position") || contains(name, "pos_") || contains(name, "wpe");
}

bool names_relative_positions(std::string_view name) {
  return contains(name, "relative") || contains(name, "rel_pos") || contains(name, "rel_bias");
}

bool names_moving_average(std::string_view segment) {
  return segment == "average" || segment == "ExponentialMovingAverage" ||
         segment == "_model_variables_moving_average";
}

bool is_ftrl_linear(const Entry& slot) {
  return slot.role == Role::slot && is_among(last_segment(slot.slot, '/'), ftrl_linear_slots);
}

bool is_ftrl_accumulator(const Entry& slot) {
  return slot.role == Role::slot && is_among(last_segment(slot.slot, '/'), ftrl_accumulators);
}

double initial_value_of(const Entry& entry) {
  if (entry.role != Role::slot) return 0;
  if (const std::optional<double> stated = facts_of(entry).initial_value) return *stated;
  const std::string_view kind = last_segment(entry.slot, '/');
  if (kind == "RMSProp") return 1;
  return is_ftrl_accumulator(entry) || is_among(without_serial(kind), adagrads) ? 0.1 : 0;
}

std::string_view without_output_number(std::string_view name) {
  const auto [stem, number] = split_trailing_number(name);
  return !number.empty() && stem.ends_with(':') ? stem.substr(0, stem.size() - 1) : name;
}

bool names_output_layer(std::string_view name) {
  static const std::vector<std::string_view> layers = split(
      "lm_head lm_head.decoder predictions.decoder proj_out output_projection embed_out "
      "vocab_projector",
      ' ');
  if (!name.ends_with(".weight")) return false;
  const std::string_view path = parent_of(name, '.');
  // The short ones are also the names of layers within blocks.
  return std::ranges::any_of(layers, [&](std::string_view layer) {
    return path == layer || (path.ends_with(layer) && (layer == "lm_head" || contains(layer, ".")));
  });
}

bool names_hyperparameter(std::string_view name) {
  static const std::vector<std::string_view> names = split(
      "learning_rate _learning_rate lr decay beta beta_1 beta_2 momentum rho weight_decay "
      "learning_rate_power l1_regularization_strength l2_regularization_strength",
      ' ');
  // optax keeps whichever are injected under one key.
  return is_among(last_segment(variable_path(name), '/'), names) || contains(name, "/hyperparams/");
}

bool is_keras_default_name(std::string_view segment) {
  static const std::vector<std::string_view> words = split(
      "sequential functional model variable dense einsum embedding embeddings conv1d conv2d conv3d "
      "transpose separable depthwise pointwise batch layer group rms normalization multi head "
      "attention query key value output lstm gru simple rnn cell bidirectional forward backward "
      "kernel recurrent bias gamma beta moving mean variance count alpha scale p re lu time "
      "distributed",
      ' ');
  const std::string lower = lowercase(segment);
  const std::vector<std::string_view> own = split(lower, '_');
  // A layer that is called just `head` or `output` was named by hand.
  return lower != "head" && lower != "output" && lower != "time" && lower != "p" &&
         std::ranges::all_of(own, [](std::string_view word) { return is_among(word, words); });
}

std::span<const CompanionEnding> companion_endings(std::string_view name) {
  if (name.empty()) return {};
  return std::ranges::equal_range(endings, name.back(), {}, last_character);
}

std::optional<std::string> companion_name(std::string_view name, std::string_view weight,
                                          std::string_view new_weight) {
  for (const CompanionEnding& ending : companion_endings(name)) {
    std::string_view stem = name;
    if (!cut_suffix(stem, ending.own) || std::string(stem).append(ending.of_weight) != weight)
      continue;
    if (!cut_suffix(new_weight, ending.of_weight)) return std::nullopt;
    return std::string(new_weight).append(ending.own);
  }
  // A slot or a moving average is `[SCOPE/]VARIABLE/...`.
  const std::string stem = std::string(variable_path(weight)) += '/';
  std::size_t start = name.starts_with(stem) ? 0 : name.rfind('/' + stem);
  if (start == std::string_view::npos) return keyed_state_name(name, weight, new_weight);
  if (!name.starts_with(stem)) ++start;
  return std::string(name.substr(0, start))
      .append(variable_path(new_weight))
      .append(name.substr(start + stem.size() - 1));
}

Position::Position(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '.', '/');
  std::string_view list;
  for (const std::string_view segment : split(text, '/')) {
    // Keras 2 numbers its layers as `layer_with_weights-3`.
    const auto [stem, number] = split_trailing_number(segment);
    if (!number.empty() && (stem.empty() || stem.ends_with('-'))) {
      skeleton.append(stem).append("#/");
      indices.append(stem.empty() ? list : stem).append("/").append(number).append(",");
    } else if (list == "layers" && !contains(name, ".")) {
      // Keras' own files count the layers of each class, as `dense` and `dense_1`.
      skeleton.append(without_serial(segment)).append("#/");
      indices.append(segment).append(",");
    } else {
      skeleton.append(segment).append("/");
    }
    list = segment;
  }
}

char separator_in(std::span<const Entry> entries) {
  const auto using_it = [&](std::string_view separator) {
    return std::ranges::count_if(entries,
                                 [&](const Entry& e) { return contains(e.name, separator); });
  };
  const auto slashes = using_it("/");
  return slashes > 0 && slashes >= using_it(".") ? '/' : '.';
}

}  // namespace tensorgraft
