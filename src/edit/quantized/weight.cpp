#include "edit/quantized/weight.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/lineage.h"
#include "checkpoint/naming.h"

namespace tensorgraft::quantized_weights {

Weight::Weight(const Entry& entry, std::span<const Entry* const> tables, const Scheme& scheme,
               DType dtype, Overflow overflow)
    : entry_(entry),
      tables_(tables),
      unused_(tables.begin(), tables.end()),
      scheme_(scheme),
      dtype_(dtype),
      overflow_(overflow) {}

bool Weight::has(std::string_view ending) const {
  return std::ranges::count(tables_, ending, &Entry::slot) > 0;
}

const Tensor* Weight::find(std::initializer_list<std::string_view> endings) {
  for (const std::string_view ending : endings) {
    const auto found = std::ranges::find(tables_, ending, &Entry::slot);
    if (found == tables_.end()) continue;
    std::erase(unused_, *found);
    return &(*found)->tensor;
  }
  return nullptr;
}

const Tensor& Weight::at(std::initializer_list<std::string_view> endings) {
  if (const Tensor* found = find(endings)) return *found;
  std::string_view name = *endings.begin();
  if (name.starts_with('.')) name.remove_prefix(1);
  throw not_found("its tensor {} is missing", name).with_hint(scheme_.hint_for_missing());
}

void Weight::require_all_used() const {
  if (unused_.empty()) return;
  throw unimplemented("it is not known how {} bears on its values",
                      in_quotes(unused_.front()->name));
}

void Weight::require_method(std::initializer_list<std::string_view> methods) const {
  if (std::ranges::count(methods, scheme_.method) > 0) return;
  if (scheme_.method.empty())
    throw needs_config(formatted("which method stored it as {}", name_of(stored().dtype())));
  throw unimplemented("it is stored as {} {}, in a layout that is not known for the method {}",
                      name_of(stored().dtype()), to_string(stored().shape()),
                      in_quotes(scheme_.method));
}

bool Weight::is_conv1d() const {
  constexpr auto models = std::to_array<std::string_view>(
      {"gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"});
  constexpr auto layers = std::to_array<std::string_view>({"c_attn", "q_attn", "c_proj", "c_fc"});
  return is_among(scheme_.model_type, models) &&
         is_among(last_segment(node_of(entry_.origin.view()), '.'), layers);
}

Tensor Weight::rounded(const Expression& values) const {
  return evaluate(values, dtype_, rounding_for(entry_, dtype_, overflow_));
}

}  // namespace tensorgraft::quantized_weights
