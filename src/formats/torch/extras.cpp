#include "formats/torch/extras.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::torch {
namespace {

/// Earlier edits may have renamed a node, so it is found from where its tensors came from.
std::string original_name_of(std::string_view node, std::span<const Entry> entries) {
  std::optional<std::string_view> common;
  for (const Entry& entry : entries) {
    const std::optional<std::string_view> rest = below(entry.name, node, separator);
    if (!rest) continue;
    std::string_view original = entry.origin;
    for (auto left = std::ranges::count(*rest, separator) + 1; left > 0; --left)
      original = parent_of(original, separator);
    while (common && !original.empty() && original != *common &&
           !below(*common, original, separator)) {
      original = parent_of(original, separator);
    }
    common = original;
  }
  return std::string(common.value_or(""));
}

}  // namespace

bool is_weights_key(std::string_view key) {
  constexpr std::array keys{"model",  "module",  "net",         "network",
                            "params", "weights", "model_state", "model_dict"};
  return key.ends_with("state_dict") || std::ranges::count(keys, key) > 0;
}

std::optional<std::string_view> TorchExtras::from_root(std::string_view name) const {
  if (root_.empty()) return name;
  return name == root_ ? std::optional<std::string_view>("") : below(name, root_, separator);
}

std::optional<pickle::Value> TorchExtras::item_of(std::size_t place, std::size_t position) const {
  const auto changed = changed_items_.find({place, position});
  return changed != changed_items_.end() ? changed->second : tree_->places[place].value[position];
}

std::vector<TorchExtras::Other> TorchExtras::others() const {
  const std::vector<Place>& places = tree_->places;
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  for (const Place& place : std::span(places).subspan(1))
    taken.emplace_back(place.parent, place.position);
  std::ranges::sort(taken);
  std::vector<bool> is_dropped(places.size());
  std::vector<Other> found;
  for (std::size_t id = 0; id < places.size(); ++id) {
    const pickle::Value container = places[id].value;
    is_dropped[id] = is_dropped[places[id].parent] ||
                     (drops_optimizer_ && is_optimizer(container)) ||
                     (id > 0 && !item_of(places[id].parent, places[id].position));
    const std::size_t step = container.is(pickle::Type::dict) ? 2 : 1;
    if (is_dropped[id] || (step == 1 && !container.is_sequence())) continue;
    for (std::size_t i = step - 1; i < container.items().size(); i += step) {
      if (std::ranges::binary_search(taken, std::pair(id, i)) ||
          (drops_optimizer_ && is_optimizer(container[i])))
        continue;
      const std::string name = child_of(places[id].name, key_text(container, i), separator);
      const std::optional<std::string_view> rooted = from_root(name);
      const std::optional<pickle::Value> value = item_of(id, i);
      if (rooted && value) found.push_back({std::string(*rooted), *value, id, i});
    }
  }
  return found;
}

std::vector<std::string> TorchExtras::other_names() const {
  std::vector<std::string> names;
  for (const Other& other : others()) names.push_back(other.name);
  return names;
}

std::vector<std::string> TorchExtras::contents() const {
  std::vector<std::string> lost = UnreadValues(other_names()).contents();
  if (tree_->modules > 0) lost.push_back(module_code());
  return lost;
}

std::string TorchExtras::module_code() const {
  return tree_->archive.is_torchscript
             ? "the TorchScript module's code, since it is written as a state dict"
             : "the classes of whole pickled modules, since they are written as state dicts";
}

std::string TorchExtras::weights_node() const {
  if (!root_.empty()) return {};
  const std::vector<Place>& places = tree_->places;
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

ExtrasPtr TorchExtras::rooted(std::span<const Entry> entries, std::string_view node) const {
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->root_ = original_name_of(node, entries);
  return extras;
}

void TorchExtras::add_move(const std::string& original, std::string_view to) {
  NodeMoves batch{{original, std::string(to)}};
  for (; !moves_.empty() && moves_.back()->size() <= batch.size(); moves_.pop_back())
    batch.insert(moves_.back()->begin(), moves_.back()->end());
  moves_.push_back(std::make_shared<const NodeMoves>(std::move(batch)));
}

NodeMoves TorchExtras::moved_nodes() const {
  NodeMoves all;
  for (const auto& batch : std::views::reverse(moves_)) all.insert(batch->begin(), batch->end());
  return all;
}

ExtrasPtr TorchExtras::moved(std::span<const Entry> entries, std::string_view from,
                             std::string_view to) const {
  const std::string original = original_name_of(from, entries);
  if (original.empty() || to.empty()) return nullptr;
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->add_move(original, to);
  return extras;
}

ExtrasPtr TorchExtras::without_optimizer() const {
  if (drops_optimizer_ || !tree_->has_optimizer) return nullptr;
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->drops_optimizer_ = true;
  return extras;
}

ExtrasPtr TorchExtras::with_parameters(std::span<const ParameterChange> changes) const {
  auto extras = std::make_shared<TorchExtras>(*this);
  for (const auto& [state_name, name, state_node] : changes) {
    extras->parameter_names_[state_name] = name;
    if (!state_node.empty()) extras->add_move(state_name, state_node);
  }
  // A parameter's state may have values besides its slots.
  for (const Place& place : tree_->places) {
    if (place.tensor || tree_->places[place.parent].value.is(pickle::Type::object)) continue;
    const auto parameter = extras->parameter_names_.find(std::string(place.name));
    if (parameter != extras->parameter_names_.end() && !parameter->second)
      extras->changed_items_[{place.parent, place.position}] = std::nullopt;
  }
  return extras;
}

}  // namespace tensorgraft::torch
