#include "match/model/orientation.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "checkpoint/facts.h"

namespace tensorgraft::matching {
namespace {

std::optional<Orientation> stated_orientation(const Layer& layer) {
  const std::optional<std::size_t> inputs = stated_input_axis(*layer.main().entry);
  if (!inputs || layer.main().shape().size() != 2) return std::nullopt;
  return inputs == 0U ? Orientation::outputs_last : Orientation::outputs_first;
}

/// What a layer's own shapes say: its bias is as long as its outputs, and a fused projection has
/// more outputs than inputs.
std::optional<Orientation> shown_orientation(const Layer& layer) {
  const Shape& shape = layer.main().shape();
  if (!layer.has(Leaf::weight) || shape.size() != 2 || shape[0] == shape[1]) return std::nullopt;
  std::int64_t outputs = -1;
  if (layer.has(Leaf::bias)) {
    outputs = layer.at(Leaf::bias).entry->tensor.elements();
  } else if (all_of(layer.own_concepts, is::qkv)) {
    outputs = std::max(shape[0], shape[1]);
  }
  if (outputs == shape[0]) return Orientation::outputs_first;
  return outputs == shape[1] ? std::optional(Orientation::outputs_last) : std::nullopt;
}

/// Where the two short, equal axes of a filter lie.
std::optional<Orientation> orientation_of_filter(const Shape& shape) {
  constexpr std::int64_t longest_side = 16;
  constexpr std::array by_first_axis{Orientation::outputs_last, Orientation::inputs_last,
                                     Orientation::outputs_first};
  std::optional<Orientation> found;
  for (std::size_t axis = 0; shape.size() == 4 && axis < by_first_axis.size(); ++axis) {
    if (shape[axis] != shape[axis + 1] || shape[axis] > longest_side) continue;
    if (found) return std::nullopt;
    found = by_first_axis[axis];
  }
  return found;
}

/// That of nearly all of a model's convolutions.
std::optional<Orientation> orientation_of_filters(std::span<Layer* const> layers) {
  constexpr std::size_t fewest = 3;
  std::map<Orientation, std::size_t> votes;
  std::size_t all = 0;
  for (const Layer* layer : layers) {
    const std::optional<Orientation> shown = orientation_of_filter(layer->main().shape());
    if (!shown || layer->weight_word.empty()) continue;
    ++votes[*shown];
    ++all;
  }
  for (const auto& [orientation, count] : votes) {
    if (count >= fewest && 10 * count >= 9 * all) return orientation;
  }
  return std::nullopt;
}

/// What the layers of a group agree on; unknown if they do not.
template <typename Key>
class Votes {
 public:
  void add(const Key& key, Orientation shown) {
    Orientation& vote = votes_.try_emplace(key, shown).first->second;
    if (vote != shown) vote = Orientation::unknown;
  }

  std::optional<Orientation> of(const Key& key) const {
    const auto found = votes_.find(key);
    return found == votes_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::map<Key, Orientation> votes_;
};

}  // namespace

bool is_table(const Layer& layer) {
  if (layer.main().shape().size() != 2 || layer.has(Leaf::bias) || layer.weight_word == "kernel")
    return false;
  return layer.weight_word.starts_with("embedding") || any_of(layer.concepts, is::embedding) ||
         axis_of(*layer.main().entry, 0).has_ids();
}

Orientation habit_of(const Layer& layer) {
  const std::string& name = layer.main().entry->name;
  if (layer.weight_word == "kernel" || contains(name, "/") || contains(name, "MatMul"))
    return Orientation::outputs_last;
  // `weight_ih_l0`, `weight_v` and `parametrizations.weight.original1` are stored as `weight` is.
  const bool is_torchs = !layer.is_bare || contains(name, ".weight.") ||
                         name.compare(leaf_start(name), 7, "weight_") == 0;
  return is_torchs ? Orientation::outputs_first : Orientation::unknown;
}

Stack stack_of(const Layer& layer) {
  const std::size_t number = std::ranges::find_if(layer.path, is_digit) - layer.path.begin();
  return {layer.path.substr(0, number == layer.path.size() ? 0 : number), layer.weight_word};
}

void orient(std::span<Layer* const> layers) {
  Votes<Stack> by_stack;
  Votes<std::string_view> by_word;
  std::vector<Layer*> unshown;
  for (Layer* layer : layers) {
    if (long_axes(layer->main().shape()) < 2) continue;
    // An exporter transposes only some layers, so those say nothing of the others.
    if (const std::optional<Orientation> stated = stated_orientation(*layer)) {
      layer->orientation = *stated;
      layer->is_orientation_stated = layer->is_orientation_shown = true;
      continue;
    }
    const std::optional<Orientation> shown = shown_orientation(*layer);
    if (!shown) {
      unshown.push_back(layer);
      continue;
    }
    layer->orientation = *shown;
    layer->is_orientation_shown = true;
    by_stack.add(stack_of(*layer), *shown);
    by_word.add(layer->weight_word, *shown);
  }
  const std::optional<Orientation> filters = orientation_of_filters(layers);
  for (Layer* layer : unshown) {
    const std::size_t rank = layer->main().shape().size();
    const Orientation habit = habit_of(*layer);
    if (is_table(*layer) || (layer->is_bare && rank > 2)) {
      layer->orientation = Orientation::outputs_first;
    } else if (rank > 2) {
      layer->orientation = rank == 4 ? filters.value_or(habit) : habit;
    } else {
      // Where the other stacks go against the habit, this layer may do either.
      const bool is_usual = by_word.of(layer->weight_word).value_or(habit) == habit;
      const std::optional<Orientation> vote = by_stack.of(stack_of(*layer));
      layer->orientation = vote.value_or(is_usual ? habit : Orientation::unknown);
      layer->is_orientation_assumed = !vote;
    }
  }
}

}  // namespace tensorgraft::matching
