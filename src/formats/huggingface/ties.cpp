#include "formats/huggingface/ties.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::huggingface {
namespace {

/// The types of model whose output layer is not called `lm_head`.
struct HeadName {
  std::string_view model_types;
  std::string_view layer;
};

constexpr auto head_names = std::to_array<HeadName>({
    {"whisper moonshine", "proj_out"},
    {"biogpt trocr", "output_projection"},
    {"gpt_neox gpt_neox_japanese", "embed_out"},
    {"distilbert", "vocab_projector"},
    {"modernbert modernbert-decoder", "decoder"},
    {"electra", "generator_lm_head"},
    {"git", "output"},
    {"rwkv", "head"},
    {"xlnet", "lm_loss"},
});

class TiedNames {
 public:
  explicit TiedNames(std::vector<Entry>& entries) : entries_(entries) {}

  bool has(std::string_view name) const {
    return std::ranges::count(entries_, name, &Entry::name) > 0;
  }
  bool has_name_with(std::string_view text) const {
    return std::ranges::any_of(entries_,
                               [&](const Entry& entry) { return contains(entry.name, text); });
  }

  /// The name of the one table of tokens. Empty when there are several that may differ.
  std::string table() const {
    constexpr auto names = std::to_array<std::string_view>(
        {"shared", "embed_tokens", "wte", "word_embeddings", "word_embedding", "embed_in",
         "tok_embeddings", "embeddings"});
    for (const std::string_view name : names) {
      const auto is_table = [&](const Entry& entry) {
        return entry.tensor.shape().size() == 2 && entry.name.ends_with(".weight") &&
               last_segment(parent_of(entry.name, '.'), '.') == name;
      };
      const auto count = std::ranges::count_if(entries_, is_table);
      if (count > 0) return count == 1 ? std::ranges::find_if(entries_, is_table)->name : "";
    }
    return "";
  }

  void tie(const std::string& name, const std::string& stored) {
    const auto first = std::ranges::find(entries_, stored, &Entry::name);
    if (first == entries_.end() || has(name)) return;
    if (first->tie == 0) first->tie = std::ranges::max(entries_, {}, &Entry::tie).tie + 1;
    Entry alias = *first;
    alias.origin = alias.name = name;
    alias.implied = true;
    entries_.push_back(std::move(alias));
  }

 private:
  std::vector<Entry>& entries_;
};

/// `tie_word_embeddings` is true by default, also for a model that has no output layer.
bool ties_output_layer(const Json& config, bool has_head) {
  const Json* text = config.find("text_config");
  const Json* flag = config.find("tie_word_embeddings");
  if (flag == nullptr && text != nullptr) flag = text->find("tie_word_embeddings");
  const Json* architectures = config.find("architectures");
  if (has_head) return flag == nullptr || flag->boolean();
  if (architectures == nullptr) return flag != nullptr && flag->boolean();
  return (flag == nullptr || flag->boolean()) &&
         std::ranges::any_of(architectures->array(), [](const Json& item) {
           return std::ranges::any_of(
               std::array{"LMHeadModel", "ForCausalLM", "ForConditionalGeneration", "ForMaskedLM",
                          "MTModel", "DoubleHeadsModel"},
               [&](const char* task) { return item.string().ends_with(task); });
         });
}

}  // namespace

void imply_tied_names(std::vector<Entry>& entries, const Json& config) {
  TiedNames names(entries);
  const std::string table = names.table();
  if (table.empty()) return;
  if (table.ends_with("shared.weight")) {
    for (const char* side : {"encoder.", "decoder."}) {
      const std::string node = table.substr(0, table.rfind("shared.")) + side;
      if (names.has_name_with(node)) names.tie(node + "embed_tokens.weight", table);
    }
  }
  const Json* type = config.find("model_type");
  // A head of BERT's kind stores its bias, which its `decoder` shares. ESM's has that apart.
  for (const std::string head : {"cls.predictions", "lm_head", "predictions"}) {
    const bool is_bert_style =
        names.has(head + ".bias") &&
        (names.has_name_with(head + ".dense.") || names.has_name_with(head + ".transform."));
    if (!is_bert_style || !ties_output_layer(config, true) || names.has(head + ".weight")) continue;
    names.tie(head + ".decoder.weight", table);
    if (type == nullptr || type->string() != "esm")
      names.tie(head + ".decoder.bias", head + ".bias");
    return;
  }
  if (!ties_output_layer(config, false)) return;
  const auto known = std::ranges::find_if(head_names, [&](const HeadName& head) {
    return type != nullptr && is_among(type->string(), split(head.model_types, ' '));
  });
  if (known != head_names.end()) {
    names.tie(std::string(known->layer) + ".weight", table);
    return;
  }
  // An output layer that has any stored part, or another name, is not of the plain kind.
  const Shape shape = std::ranges::find(entries, table, &Entry::name)->tensor.shape();
  const auto is_other_head = [&](const Entry& entry) {
    return std::ranges::count(entry.name, '.') < 2 && entry.tie == 0 && entry.name != table &&
           entry.tensor.shape() == shape;
  };
  if (names.has_name_with("lm_head.") || names.has_name_with("predictions.") ||
      std::ranges::any_of(entries, is_other_head))
    return;
  // A language model within a larger one is stored whole, with its output layer.
  const std::size_t inner = table.rfind("model.embed_tokens.");
  const bool is_nested = inner != std::string::npos && inner > 0 && table[inner - 1] == '.' &&
                         !table.starts_with("model.");
  names.tie((is_nested ? table.substr(0, inner) : "") + "lm_head.weight", table);
}

}  // namespace tensorgraft::huggingface
