#include "edit/adapters/base_weights.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "edit/adapters/adapter.h"

namespace tensorgraft {
namespace {

/// kohya's prefixes, and what a pipeline calls each of those models.
constexpr auto kohya_components = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"lora_unet_", "unet"},
    {"lora_transformer_", "transformer"},
    {"lora_te_", "text_encoder"},
    {"lora_te1_", "text_encoder"},
    {"lora_te2_", "text_encoder_2"},
    {"lora_te3_", "text_encoder_3"},
});

/// What transformers calls a part of a model in memory, and what it calls that in its files.
constexpr auto names_on_disk = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model.language_model.", "language_model.model."},
    {"model.language_model.", "model."},
    {"vision_tower.", "vision_tower.vision_model."},
    {"lm_head.", "embed_out."},
    {".mlp.", ".block_sparse_moe."},
    {".layers.", ".encoder.layer."},
    {".attention.q_proj.", ".attention.attention.query."},
    {".attention.k_proj.", ".attention.attention.key."},
    {".attention.v_proj.", ".attention.attention.value."},
    {".attention.attention.", ".attention.self."},
    {".attention.o_proj.", ".attention.output.dense."},
    {".mlp.fc1.", ".intermediate.dense."},
    {".mlp.fc2.", ".output.dense."},
});

/// The name itself comes first.
std::vector<std::string> spellings_of(const std::string& name) {
  std::vector<std::string> spellings{name};
  for (const auto& [in_memory, on_disk] : names_on_disk) {
    for (std::string spelling : std::vector(spellings)) {
      if (const std::size_t at = spelling.find(in_memory); at != std::string::npos)
        spellings.push_back(spelling.replace(at, in_memory.size(), on_disk));
    }
  }
  return spellings;
}

std::string underscored(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '.', '_');
  return text;
}

std::string_view name_of_entry(const Entry* entry) { return entry->name; }

}  // namespace

BaseWeights::BaseWeights(std::span<const Entry> entries) {
  for (const Entry& entry : entries) {
    if (entry.role == Role::weight) sorted_.push_back(&entry);
  }
  std::ranges::sort(sorted_, {}, name_of_entry);
}

const Entry* BaseWeights::named(std::string_view name) const {
  const auto found = std::ranges::lower_bound(sorted_, name, {}, name_of_entry);
  return found != sorted_.end() && (*found)->name == name ? *found : nullptr;
}

const Entry* BaseWeights::bias_of(const Entry& weight) const {
  return named(child_of(parent_of(weight.name, '.'), "bias", '.'));
}

std::span<const Entry* const> BaseWeights::below_node(std::string_view node) const {
  // '/' follows '.' in ASCII, so the names that start with `NODE.` end just before `NODE/`.
  return {std::ranges::lower_bound(sorted_, formatted("{}.", node), {}, name_of_entry),
          std::ranges::lower_bound(sorted_, formatted("{}/", node), {}, name_of_entry)};
}

bool BaseWeights::has_node(std::string_view node) const { return !below_node(node).empty(); }

void BaseWeights::index_endings() const {
  for (const Entry* entry : sorted_) {
    const std::string_view name = entry->name;
    for (std::size_t start = 0, dot = 0; (dot = name.find('.', start)) != std::string_view::npos;
         start = dot + 1)
      by_ending_.emplace(underscored(name.substr(start)), entry);
  }
}

const Entry* BaseWeights::only_one_ending_in(std::string_view ending,
                                             std::string_view component) const {
  if (by_ending_.empty()) index_endings();
  const auto [first, last] = by_ending_.equal_range(underscored(ending));
  std::vector<const Entry*> found;
  for (auto one = first; one != last; ++one) {
    if (!has_node(component) || below(one->second->name, component, '.'))
      found.push_back(one->second);
  }
  return found.size() == 1 ? found[0] : nullptr;
}

const Entry* BaseWeights::find(std::string_view name) const {
  if (const Entry* same = named(name)) return same;
  const std::string plain = plain_name_of(name);
  if (const Entry* same = named(plain)) return same;
  const std::vector<std::string> spellings = spellings_of(plain);
  for (const std::string& spelling : spellings) {
    if (const Entry* same = named(spelling)) return same;
  }
  for (const std::string& spelling : spellings) {
    if (const Entry* found = under_other_prefix(spelling)) return found;
  }
  return nullptr;
}

const Entry* BaseWeights::under_other_prefix(std::string_view name) const {
  // If the model has the name's first two segments, the prefix is right and the module is missing.
  const std::size_t second = std::min(name.find('.'), name.size() - 1) + 1;
  if (has_node(name.substr(0, name.find('.', second)))) return nullptr;
  const Entry* shorter = named(name.substr(second));
  return shorter != nullptr && contains(shorter->name, ".") ? shorter : only_one_ending_in(name);
}

const Entry* BaseWeights::find_kohya(std::string_view module) const {
  for (const auto& [prefix, component] : kohya_components) {
    if (!module.starts_with(prefix)) continue;
    const std::string name = formatted("{}.weight", module.substr(prefix.size()));
    // transformers no longer has this level in CLIP's text model.
    constexpr std::string_view text_model = "text_model_";
    const Entry* found = only_one_ending_in(name, component);
    return found == nullptr && name.starts_with(text_model)
               ? only_one_ending_in(name.substr(text_model.size()), component)
               : found;
  }
  return find(formatted("{}.weight", module));
}

std::optional<bool> BaseWeights::is_transposed_like_neighbours(const Entry& weight) const {
  for (const Entry* other : below_node(parent_of(parent_of(weight.name, '.'), '.'))) {
    const Shape& shape = other->tensor.shape();
    if (shape.size() != 2 || shape[0] == shape[1] || !other->name.ends_with(".weight")) continue;
    if (const Entry* bias = bias_of(*other)) return bias->tensor.shape() == Shape{shape[1]};
  }
  return std::nullopt;
}

}  // namespace tensorgraft
