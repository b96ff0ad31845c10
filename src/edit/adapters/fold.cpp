// The edit that makes plain weights of those that a checkpoint stores in factors.

#include "edit/adapters/fold.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "edit/adapters/merge.h"
#include "edit/positional_state.h"
#include "formats/neighbours.h"

namespace tensorgraft {
namespace {

/// A weight that torch stores as two tensors, whose product it is: weight norm's direction and
/// length, or pruning's original values and mask.
struct FactoredWeight {
  std::string name;
  const Entry* values;
  const Entry* factor;
  bool is_weight_norm;
};

/// Weight norm has a length for each index of one axis, or one in all.
bool fits_as_lengths(const Shape& lengths, const Shape& values) {
  if (lengths.empty()) return true;
  const auto fits = [](std::int64_t own, std::int64_t other) { return own == 1 || own == other; };
  return std::ranges::equal(lengths, values, fits) &&
         std::ranges::count(lengths, 1) + 1 >= std::ssize(lengths);
}

std::vector<FactoredWeight> factored_weights(std::span<const Entry> entries) {
  constexpr auto endings = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"_v", "_g"}, {".original1", ".original0"}, {"_orig", "_mask"}});
  std::unordered_map<std::string_view, const Entry*> by_name;
  std::vector<FactoredWeight> found;
  for (const Entry& entry : entries) {
    for (const auto& [own, of_factor] : endings) {
      if (!entry.name.ends_with(own) || entry.role != Role::weight) continue;
      if (by_name.empty()) {
        for (const Entry& any : entries) by_name.emplace(any.name, &any);
      }
      std::string name = entry.name.substr(0, entry.name.size() - own.size());
      const auto factor = by_name.find(formatted("{}{}", name, of_factor));
      const std::string_view leaf = last_segment(name, '.');
      if (factor == by_name.end() || (own == "_v" && !contains(leaf, "weight"))) continue;
      const std::string_view node = parent_of(name, '.');
      if (last_segment(node, '.') == "parametrizations")
        name = child_of(parent_of(node, '.'), leaf, '.');
      const Shape& shape = factor->second->tensor.shape();
      const bool is_weight_norm = own != "_orig";
      if (is_weight_norm ? fits_as_lengths(shape, entry.tensor.shape())
                         : shape == entry.tensor.shape())
        found.push_back({std::move(name), &entry, factor->second, is_weight_norm});
    }
  }
  return found;
}

Entry folded(const FactoredWeight& weight, Overflow overflow) {
  const Tensor& values = weight.values->tensor;
  const Shape& lengths = weight.factor->tensor.shape();
  AxisOrder axes;
  for (std::size_t axis = 0; axis < values.shape().size(); ++axis) {
    if (lengths.empty() || lengths[axis] == 1) axes.push_back(axis);
  }
  Expression factor = weight.factor->tensor;
  if (weight.is_weight_norm) factor = factor / norm(values, axes);
  Entry entry = computed(*weight.values,
                         evaluate(values * factor, values.dtype(),
                                  rounding_for(*weight.values, values.dtype(), overflow)),
                         std::array{weight.values, weight.factor});
  // No optimizer has state for it.
  entry.origin = entry.name = weight.name;
  entry.tie = 0;
  forget_label(entry);
  return entry;
}

bool fold_factors(const EditCall& call) {
  Editor& editor = call.editor;
  std::vector<Editor::Replacement> replacements;
  std::unordered_set<std::string> factors;
  std::unordered_set<std::string_view> parametrized;
  for (const FactoredWeight& weight : factored_weights(editor.entries())) {
    if (weight.values->name.ends_with(".original1"))
      parametrized.insert(parent_of(weight.values->name, '.'));
    replacements.push_back(
        {static_cast<std::size_t>(weight.values - editor.entries().data()),
         {within_tensor(weight.name, [&] { return folded(weight, call.overflow); }),
          *weight.values},
         weight.values->name});
    factors.insert({weight.values->name, weight.factor->name});
  }
  for (const Entry& entry : editor.entries()) {
    if (parametrized.contains(parent_of(parent_of(entry.name, '.'), '.'))) {
      throw unimplemented("{} belongs to a parametrization other than weight norm",
                          in_quotes(entry.name));
    }
  }
  editor.substitute(std::move(replacements));
  return editor.drop([&](const Entry& entry) { return factors.contains(entry.name); },
                     Editor::Companions::follow) > 0;
}

bool is_lora_factor(const Entry& entry) { return AdapterKey::parse_down(entry.name).has_value(); }

bool fold_adapter(const EditCall& call) {
  Editor& editor = call.editor;
  if (std::ranges::none_of(editor.entries(), is_lora_factor)) return false;
  if (is_adapter_alone(Checkpoint({editor.entries().begin(), editor.entries().end()}))) {
    throw invalid_argument(
        "this is an adapter without the weights that it adds to. Give its base model as the "
        "source, and this file to --lora");
  }
  const Adapter adapter(editor.entries());
  const AdapterConfig config(editor.traits(), adapter.name);
  const std::unordered_set<std::string> keys(adapter.keys.begin(), adapter.keys.end());
  editor.drop(
      [&](const Entry& entry) { return keys.contains(entry.name) || is_untrained_original(entry); },
      Editor::Companions::follow);
  editor.rename([](std::string_view name) { return without_peft_wrappers(name); });
  merge_adapter(call, adapter.updates, {}, config);
  leave_out_adapter_config(editor.traits());
  return true;
}

}  // namespace

bool has_factored_weights(std::span<const Entry> entries) {
  return std::ranges::any_of(entries, is_lora_factor) || !factored_weights(entries).empty();
}

void edits::fold(const EditCall& call) {
  PositionalState(call.editor).doubt_all();
  const bool had_factors = fold_factors(call);
  if (!fold_adapter(call) && !had_factors)
    throw not_found("no weight is stored with an unmerged adapter, weight norm or a pruning mask");
}

}  // namespace tensorgraft
