#include "edit/quantized/leftovers.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/scales.h"

namespace tensorgraft::quantized_weights {
namespace {

constexpr auto float_endings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".qweight", ".weight"},
    {"weight_packed", "weight"},
    {"_blocks", ""},
    {"_packed_params._packed_params.0", "weight"},
    {"_packed_params._packed_params.1", "bias"},
    {"_packed_params._packed_weight", "weight"},
});

constexpr auto activation_endings = std::to_array<std::string_view>(
    {"input_scale", "input_scale_ub", "input_global_scale", "input_zero_point", "scale_input",
     "output_scale", "output_global_scale", "output_zero_point", "activation_scale"});

constexpr auto cache_scales =
    std::to_array<std::string_view>({"q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale",
                                     "q_zero_point", "k_zero_point", "v_zero_point"});

std::string_view layer_of(std::string_view name) {
  const std::size_t packed = name.find("._packed_params.");
  return packed != std::string_view::npos ? name.substr(0, packed) : node_of(name);
}

bool lies_in(const Entry& entry, const std::unordered_set<std::string_view>& nodes) {
  return nodes.contains(layer_of(entry.name)) || nodes.contains(layer_of(entry.origin.view()));
}

/// Plain models have tensors named `scales`, too.
bool names_scale_of_weight(std::string_view name) {
  return !name.ends_with("scales") &&
         std::ranges::any_of(companion_endings(name), [&](const CompanionEnding& ending) {
           return ending.relation == Relation::scale && name.ends_with(ending.own);
         });
}

bool holds_codes(const Entry& entry, const Scheme& scheme) {
  const DType dtype = entry.tensor.dtype();
  if (entry.tensor.shape().size() < 2) return false;
  // ComfyUI's files are whole, and it takes a scale of 1 where there is none.
  if (is_float8(dtype)) return scheme.method != "comfyui";
  return info(dtype).kind == DTypeKind::integer && leaf_of(float_name(entry.name)) == "weight";
}

}  // namespace

Leftovers::Leftovers(std::span<const Entry* const> weights) {
  for (const Entry* weight : weights) {
    const Tensor& tensor = weight->tensor;
    for (const std::string_view name : {std::string_view(weight->name), weight->origin.view()}) {
      layers_.insert(layer_of(name));
      parents_.insert(node_of(layer_of(name)));
      if (tensor.impl().has_scales()) {
        if (leaf_of(float_name(name)) == "weight") torch_layers_.insert(layer_of(name));
      } else if (!is_packed(tensor.dtype()) || tensor.dtype() == DType::nvfp4) {
        separately_scaled_layers_.insert(layer_of(name));
      }
    }
  }
}

bool Leftovers::is_obsolete(const Entry& entry, const Scheme& scheme) const {
  const std::string_view leaf = leaf_of(entry.name);
  const bool is_single = entry.tensor.elements() == 1;
  // A torch layer has these for its output.
  if (leaf == "scale" || leaf == "zero_point") return is_single && lies_in(entry, torch_layers_);
  if (is_among(leaf, cache_scales)) {
    // Some models train vectors of the same names.
    return (is_single || scheme.find({"kv_cache_scheme"}) != nullptr) &&
           (lies_in(entry, layers_) || lies_in(entry, parents_));
  }
  const auto ends_leaf = [&](std::string_view ending) { return leaf.ends_with(ending); };
  return is_comfyui_marker(entry) ||
         (lies_in(entry, layers_) && std::ranges::any_of(activation_endings, ends_leaf));
}

void Leftovers::require_plain(const Entry& entry, const Scheme& scheme) const {
  const DType dtype = entry.tensor.dtype();
  if (names_scale_of_weight(entry.name))
    throw not_found("the weight that it belongs to is missing")
        .with_hint(scheme.hint_for_missing());
  if (holds_codes(entry, scheme)) {
    const bool may_need_none = is_float8(dtype) && !scheme.is_lone_shard;
    throw not_found("it is stored as {}, but its scale is missing", name_of(dtype))
        .with_hint(may_need_none ? "If it has none, --cast it instead" : scheme.hint_for_missing());
  }
  const std::string_view leaf = leaf_of(entry.name);
  if (leaf == "scales" && parents_.contains(node_of(node_of(entry.name)))) {
    throw unimplemented(
        "AWQ divides an activation by it as the model runs, which a plain model does not do");
  }
  const bool may_change_values =
      contains(leaf, "scale") || contains(leaf, "zero") || contains(leaf, "quant");
  if (may_change_values && lies_in(entry, separately_scaled_layers_)) {
    throw unimplemented(
        "it lies in a quantized layer, and it is not known how it bears on the weight. If it does "
        "not, --drop it first");
  }
}

std::string float_name(std::string_view name) {
  for (const auto& [stored, plain] : float_endings) {
    if (name.ends_with(stored))
      return std::string(name.substr(0, name.size() - stored.size())).append(plain);
  }
  return std::string(name);
}

}  // namespace tensorgraft::quantized_weights
