#include "checkpoint/attention.h"

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/settings.h"

namespace tensorgraft {
namespace {

struct KnownLayout {
  std::string_view library;
  /// Empty for all.
  std::string_view model_types;
  RotaryLayout rotary;
  QkvLayout qkv = QkvLayout::unknown;
};

constexpr auto known_layouts = std::to_array<KnownLayout>({
    {"transformers",
     "llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe gemma gemma2 gemma3_text starcoder2 "
     "olmo olmo2 granite phi stablelm",
     RotaryLayout::halves},
    {"transformers", "phi3", RotaryLayout::halves, QkvLayout::in_order},
    {"transformers", "gpt_neox falcon persimmon", RotaryLayout::halves, QkvLayout::by_head},
    {"transformers", "gptj codegen cohere cohere2 glm glm4 llama4_text helium",
     RotaryLayout::pairs},
    {"transformers", "bloom", RotaryLayout::none, QkvLayout::by_head},
    {"transformers", "gpt2", RotaryLayout::none, QkvLayout::in_order},
    {"meta", "", RotaryLayout::pairs},
    {"gguf", "", RotaryLayout::unknown, QkvLayout::in_order},
    {"gguf", "llama baichuan internlm2 cohere2 olmo granite", RotaryLayout::pairs},
    {"gguf",
     "qwen2 qwen2moe qwen3 qwen3moe gemma gemma2 gemma3 phi2 phi3 stablelm olmo2 starcoder2 "
     "gptneox falcon",
     RotaryLayout::halves},
    {"gguf", "bloom gpt2", RotaryLayout::none},
});

bool has_metas_name(const Entry& entry) {
  return contains(entry.origin.view(), ".wq.") || contains(entry.origin.view(), ".wk.");
}

std::int64_t rotary_size_in(const Settings& settings, std::int64_t head_size) {
  const auto factor = settings.behaviour.find("partial_rotary_factor");
  if (factor == settings.behaviour.end()) return settings.rotary_size.value_or(head_size);
  const double share = parse_real(factor->second).value_or(1);
  return share > 0 && share < 1 ? static_cast<std::int64_t>(share * static_cast<double>(head_size))
                                : head_size;
}

}  // namespace

std::string_view name_of(RotaryLayout layout) {
  constexpr std::array names{"unknown", "none", "pairs", "halves"};
  return names.at(static_cast<std::size_t>(layout));
}

AttentionLayout::AttentionLayout(const Settings* settings) {
  if (settings == nullptr || settings->heads.value_or(0) <= 0) return;
  heads = settings->heads.value_or(1);
  key_heads = settings->key_value_heads.value_or(heads);
  head_size = settings->head_size.value_or(settings->width.value_or(0) / heads);
  rotary_size = rotary_size_in(*settings, head_size);
  for (const KnownLayout& known : known_layouts) {
    if (known.library != settings->library ||
        (!known.model_types.empty() &&
         !is_among(settings->model_type, split(known.model_types, ' '))))
      continue;
    if (known.rotary != RotaryLayout::unknown) rotary = known.rotary;
    if (known.qkv != QkvLayout::unknown) qkv = known.qkv;
  }
  const auto alibi = settings->behaviour.find("alibi");
  if (alibi != settings->behaviour.end() && alibi->second == "true") rotary = RotaryLayout::none;
}

AttentionLayout::AttentionLayout(const Settings* settings, std::span<const Entry> entries)
    : AttentionLayout(settings) {
  // Ports of Meta's weights often keep their names and their order, beside a config.json.
  if (rotates() && std::ranges::any_of(entries, has_metas_name) != (settings->library == "meta"))
    rotary = RotaryLayout::unknown;
}

}  // namespace tensorgraft
