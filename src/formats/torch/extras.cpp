#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "formats/torch/outline.h"

namespace tensorgraft::torch {

bool is_weights_key(std::string_view key) {
  constexpr std::array keys{"model",  "module",  "net",         "network",
                            "params", "weights", "model_state", "model_dict"};
  return key.ends_with("state_dict") || std::ranges::count(keys, key) > 0;
}

std::optional<std::string_view> TorchExtras::from_root(std::string_view name) const {
  if (root_.empty()) return name;
  return name == root_ ? std::optional<std::string_view>("") : below(name, root_, separator);
}

std::vector<std::string> TorchExtras::contents() const {
  const std::vector<Place>& places = outline_->places;
  std::set<std::pair<std::size_t, std::size_t>> taken;
  for (const Place& place : std::span(places).subspan(1))
    taken.emplace(place.parent, place.position);
  std::vector<bool> is_dropped(places.size());
  std::vector<std::string> names;
  for (std::size_t id = 0; id < places.size(); ++id) {
    const pickle::Value container = places[id].value;
    is_dropped[id] = is_dropped[places[id].parent] || (drops_optimizer_ && is_optimizer(container));
    const std::size_t step = container.is(pickle::Type::dict) ? 2 : 1;
    if (is_dropped[id] || (step == 1 && !container.is_sequence())) continue;
    for (std::size_t i = step - 1; i < container.items().size(); i += step) {
      if (taken.contains({id, i}) || (drops_optimizer_ && is_optimizer(container[i]))) continue;
      const std::string name = child_of(places[id].name, key_text(container, i), separator);
      if (const auto kept = from_root(name)) names.emplace_back(*kept);
    }
  }
  return UnreadValues(std::move(names)).contents();
}

std::string TorchExtras::weights_node() const {
  if (!root_.empty()) return {};
  const std::vector<Place>& places = outline_->places;
  std::vector<std::uint64_t> bytes(places.size());
  for (std::size_t id = places.size(); id-- > 1;) {
    if (const std::optional<Tensor>& tensor = places[id].tensor) bytes[id] = tensor->bytes();
    if (!is_optimizer(places[id].value)) bytes[places[id].parent] += bytes[id];
  }
  // A dict just below the root: one with a usual key, or else one that holds most of the weights.
  std::pair<bool, std::uint64_t> best{false, bytes[0] / 2};
  std::string node;
  for (std::size_t id = 1; id < places.size(); ++id) {
    const Place& place = places[id];
    if (place.tensor || place.name.empty() || !places[place.parent].name.empty() ||
        contains(place.name, ".") || !place.value.mapping() || is_optimizer(place.value)) {
      continue;
    }
    const std::pair rank(is_weights_key(place.name), bytes[id]);
    if (rank > best) node = place.name;
    best = std::max(best, rank);
  }
  return node;
}

ExtrasPtr TorchExtras::rooted(std::span<const Entry> entries) const {
  // Earlier edits may have renamed the node, so it is found from where its tensors came from.
  std::optional<std::string_view> common;
  for (const Entry& entry : entries) {
    std::string_view node = entry.origin;
    for (auto left = std::ranges::count(entry.name, separator) + 1; left > 0; --left) {
      node = parent_of(node, separator);
    }
    while (common && !node.empty() && node != *common && !below(*common, node, separator)) {
      node = parent_of(node, separator);
    }
    common = node;
  }
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->root_ = common.value_or("");
  return extras;
}

ExtrasPtr TorchExtras::without_optimizer() const {
  if (drops_optimizer_ || !outline_->has_optimizer) return nullptr;
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->drops_optimizer_ = true;
  return extras;
}

}  // namespace tensorgraft::torch
