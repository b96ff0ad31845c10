#include "graft/layers.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "match/model/numbered.h"
#include "match/model/orientation.h"
#include "match/model/table_names.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

namespace is = matching::is;
using matching::Layer;
using matching::Leaf;

/// The matrices of which one changes its rows as another changes its columns.
std::unordered_set<const Entry*> chained_matrices(std::span<Decision* const> weights) {
  std::array<std::multimap<PairedAxes::Sizes, const Entry*>, 2> by_axis;
  for (const Decision* weight : weights) {
    if (!weight->has_paired_axes() || weight->from().shape().size() != 2) continue;
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const PairedAxes::Sizes sizes(weight->from().shape()[axis], weight->size(axis));
      if (sizes.first != sizes.second) by_axis[axis].emplace(sizes, weight->target);
    }
  }
  std::unordered_set<const Entry*> chained;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    for (const auto& [sizes, entry] : by_axis[axis]) {
      if (by_axis[1 - axis].contains(sizes)) chained.insert(entry);
    }
  }
  return chained;
}

/// `weight_ih_l0`, `weight_v`, `parametrizations.weight.original1` and `lora_A` are stored as
/// torch's layers store `weight`.
bool is_torch_weight(const Entry& entry) {
  const std::string_view leaf = last_segment(entry.name, '.');
  return !contains(entry.name, "/") && (leaf.starts_with("weight_") || leaf.starts_with("lora_") ||
                                        contains(entry.name, ".weight."));
}

/// Whether a torch convolution has its inputs first, as its bias or its name shows.
bool is_transposed_convolution(const Layer& layer) {
  const Shape& shape = layer.main().shape();
  if (shape.size() < 3) return false;
  if (layer.has(Leaf::bias) && shape[0] != shape[1])
    return layer.at(Leaf::bias).shape() == Shape{shape[1]};
  const std::string own = lowercase(leaf_of(layer.path));
  return contains(own, "deconv") || contains(own, "trans") || contains(own, "convt") ||
         contains(own, "tconv");
}

Shape filter_of(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

}  // namespace

Layers::Layers(const Checkpoint& checkpoint, std::span<Decision* const> weights)
    : model_(checkpoint), chained_(chained_matrices(weights)) {
  has_attention_ = std::ranges::any_of(model_.layers(), [](const Layer* layer) {
    return matching::any_of(layer->concepts, is::attention);
  });
  for (const Layer* layer : model_.layers()) {
    if (layer->orientation != matching::Orientation::outputs_last &&
        is_transposed_convolution(*layer))
      transposed_filters_.insert(filter_of(layer->main().shape()));
  }
}

const Layer* Layers::layer_of(const Entry& entry) const {
  const matching::Weight* weight = model_.weight_of(entry);
  return weight != nullptr ? weight->layer : nullptr;
}

std::string_view Layers::path_of(const Entry& entry) const {
  return matching::authors_path(model_, entry);
}

bool Layers::is(const Entry& entry, matching::Concepts concepts) const {
  return matching::is_called(model_, entry, concepts);
}

bool Layers::is_named_table(const Entry& entry) const {
  return is_floating(entry.tensor.dtype()) && matching::is_named_table(model_, entry);
}

bool Layers::is_table(const Entry& entry) const {
  if (axis_of(entry, 0).kind == Axis::Kind::features) return false;
  return is_named_table(entry) || (!chained_.contains(&entry) && !is_torch_weight(entry) &&
                                   matching::may_be_table(model_, entry));
}

bool Layers::is_matrix(const Entry& entry) const {
  const matching::Weight* weight = model_.weight_of(entry);
  return weight != nullptr && weight->leaf == Leaf::weight && entry.tensor.shape().size() > 1 &&
         !is_table(entry) && !is_buffer(entry);
}

bool Layers::is_buffer(const Entry& entry) const {
  const Layer* layer = layer_of(entry);
  if (layer == nullptr || !is_floating(entry.tensor.dtype()) || is(entry, is::buffer)) return true;
  // A causal mask, or a table of sines.
  const std::string_view leaf = leaf_of(entry.name);
  return (leaf == "bias" && entry.tensor.shape().size() == 4) || leaf == "pe" || leaf == "mask" ||
         leaf == "causal_mask" || leaf == "_float_tensor";
}

bool Layers::is_layer_norm(const Entry& entry) const {
  if (entry.name.ends_with("weight_u") || entry.name.ends_with("._u"))
    return true;  // Spectral norm.
  const Layer* layer = layer_of(entry);
  return layer != nullptr && layer->main().shape().size() == 1 && layer->has(Leaf::weight) &&
         !layer->has(Leaf::mean) && !layer->has(Leaf::variance) &&
         (layer->has(Leaf::bias) || is(entry, is::norm));
}

AxisUse Layers::use_of(const Entry& entry, std::size_t axis) const {
  const Shape& shape = entry.tensor.shape();
  if (is_table(entry)) return axis == 0 ? AxisUse::rows : AxisUse::width;
  if (!is_matrix(entry)) return AxisUse::element;
  const Layer& layer = *layer_of(entry);
  const auto output_if = [](bool holds) { return holds ? AxisUse::output : AxisUse::input; };
  const std::size_t last = shape.size() - 1;
  if (layer.is_bare && shape.size() > 2) {
    // Stacked experts are stored either way round, and mostly change in their inner size.
    if (matching::any_of(layer.own_concepts, is::down)) return output_if(axis == 0);
    if (matching::any_of(layer.own_concepts, is::up | is::gate)) return AxisUse::output;
    return axis == last ? AxisUse::width : AxisUse::rows;
  }
  const Shape bias = layer.has(Leaf::bias) ? layer.at(Leaf::bias).shape() : Shape();
  // Any other parameter that is made by hand is mostly used as `x @ w`.
  matching::Orientation orientation = layer.orientation;
  if (orientation == matching::Orientation::unknown) orientation = matching::habit_of(layer);
  if (layer.is_bare && is_torch_weight(entry)) orientation = matching::Orientation::outputs_first;
  if (orientation == matching::Orientation::outputs_last ||
      orientation == matching::Orientation::unknown) {
    const bool is_transposed =
        bias == Shape{shape[last - 1]} && bias[0] != shape[last] && shape[last] > 1;
    return output_if(is_transposed ? axis + 1 == last
                                   : axis + std::max<std::size_t>(bias.size(), 1) > last);
  }
  // A square convolution is taken to be transposed if another with its filter is.
  const bool is_shown = !bias.empty() && shape[0] != shape[1];
  const bool is_transposed =
      is_shown ? bias == Shape{shape[1]}
               : shape.size() > 2 && transposed_filters_.contains(filter_of(shape));
  return output_if(axis == (is_transposed ? 1U : 0U));
}

std::int64_t Layers::size_for(const Entry& matrix, AxisUse use) const {
  for (std::size_t axis = matrix.tensor.shape().size(); axis-- > 0;) {
    if (use_of(matrix, axis) == use) return matrix.tensor.shape()[axis];
  }
  return 0;
}

bool has_use(std::span<const PairedAxis> axes, AxisUse use) {
  return std::ranges::find(axes, use, &PairedAxis::use) != axes.end();
}

PairedAxes::PairedAxes(std::span<Decision* const> weights, const Layers& layers) {
  for (Decision* weight : weights) {
    for (std::size_t index = 0; weight->has_paired_axes() && index < weight->from().shape().size();
         ++index) {
      const PairedAxis axis{weight, index, layers.use_of(*weight->target, index)};
      if (!weight->takes_length || index > 0) groups_[{axis.from(), axis.to()}].push_back(axis);
    }
  }
}

std::span<const PairedAxis> PairedAxes::with(std::int64_t from, std::int64_t to) const {
  const auto found = groups_.find({from, to});
  return found != groups_.end() ? found->second : std::span<const PairedAxis>();
}

bool PairedAxes::is_fed(const PairedAxis& axis) const {
  return std::ranges::any_of(with(axis.from(), axis.to()), [&](const PairedAxis& other) {
    return other.makes_units() && other.decision != axis.decision;
  });
}

}  // namespace tensorgraft
