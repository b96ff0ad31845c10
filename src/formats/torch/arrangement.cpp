#include "formats/torch/arrangement.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

constexpr std::size_t at_the_end = std::numeric_limits<std::size_t>::max();

/// As below(), where the empty node is the root.
std::optional<std::string_view> within(std::string_view name, std::string_view node) {
  return node.empty() ? name : below(name, node, separator);
}

/// A state dict keys a module's values that are no tensors by the module's path too.
bool is_module_key(std::string_view key) { return contains(key, ".") || key == "_extra_state"; }

/// The moved nodes, less those whose tensors a later edit has taken elsewhere again.
NodeMoves moves_in_effect(const TorchExtras& extras, std::span<const Entry> entries) {
  NodeMoves moves = extras.moved_nodes();
  if (moves.empty()) return moves;
  std::vector<std::string_view> names;
  for (const Entry& entry : entries) names.emplace_back(entry.name);
  std::ranges::sort(names);
  std::erase_if(moves, [&](const NodeMoves::value_type& move) {
    const std::string start = move.second + separator;
    const auto first = std::ranges::lower_bound(names, std::string_view(start));
    return first == names.end() || !first->starts_with(start);
  });
  return moves;
}

/// The `_metadata` dict of an OrderedDict.
std::optional<Value> metadata_of(Value object) {
  if (!object.is(Type::object) || object.name() != "OrderedDict") return std::nullopt;
  const std::optional<Value> metadata = object[pickle::state].find("_metadata");
  return metadata ? metadata->mapping() : std::nullopt;
}

}  // namespace

Arrangement::Arrangement(const TorchExtras& extras, std::span<const Entry> entries)
    : extras_(extras),
      places_(extras.tree().places),
      moved_nodes_(moves_in_effect(extras, entries)) {
  for (PlaceId id = 1; id < places_.size(); ++id) {
    if (places_[id].tensor) tensor_places_.emplace(places_[id].name, id);
    children_.emplace(std::pair(places_[id].parent, places_[id].position), id);
  }
  find_top();
  // Containers are named by where their tensors went; only then are the tensors' homes known.
  for (const Entry& entry : entries) module_moves_.add(entry.origin, entry.name, 0);
  name_containers();
  module_moves_ = {};
  for (const Entry& entry : entries) {
    const Place* place = place_of(entry);
    const PlaceId home = put(entry.name, place != nullptr ? place->parent : fallback_,
                             place != nullptr ? place->position : at_the_end, &entry);
    module_moves_.add(entry.origin, entry.name, home);
  }
  for (auto& [id, container] : containers_) {
    const Place& place = places_[id];
    if (id != top_ && places_[place.parent].value.is(Type::object)) {
      containers_.at(container.home = place.parent).items.push_back({place.position, "", true, id});
    } else if (id != top_) {
      container.home = put(container.name, place.parent, place.position, id);
    }
    put_other_values(id);
  }
  for (auto& [id, container] : containers_)
    std::ranges::stable_sort(container.items, {}, &Item::position);
  follow_metadata();
}

const Place* Arrangement::place_of(const Entry& entry) const {
  const auto found = tensor_places_.find(entry.origin);
  return found == tensor_places_.end() ? nullptr : &places_[found->second];
}

/// The root of --root may be no container, but a prefix of keys in one.
void Arrangement::find_top() {
  const std::string& root = extras_.root();
  for (PlaceId id = 1; id < places_.size(); ++id) {
    const std::string_view name = places_[id].name;
    if (!places_[id].tensor && name.size() > places_[top_].name.size() &&
        (name == root || within(root, name))) {
      top_ = id;
    }
  }
  fallback_ = top_;
  while (places_[fallback_].value.is(Type::object) && fallback_ + 1 < places_.size()) ++fallback_;
}

void Arrangement::name_containers() {
  for (PlaceId id = top_; id < places_.size(); ++id) {
    const Place& place = places_[id];
    if (place.tensor || (id != top_ && !containers_.contains(place.parent))) continue;
    const bool is_top = place.name == places_[top_].name;
    if (!is_top &&
        (!extras_.from_root(place.name) || !extras_.item_of(place.parent, place.position) ||
         (extras_.drops_optimizer() && is_optimizer(place.value))))
      continue;
    std::string name = is_top ? "" : new_name_of(id);
    if (!place.value.is(Type::object)) by_name_.emplace(name, id);
    containers_.emplace(id,
                        Container{.name = std::move(name), .is_dict = place.value.is(Type::dict)});
  }
}

std::string Arrangement::new_name_of(PlaceId id) const {
  const Place& place = places_[id];
  const Place& parent = places_[place.parent];
  const std::string& parent_name = containers_.at(place.parent).name;
  if (parent.value.is(Type::object)) return parent_name;
  const std::string key = key_text(parent.value, place.position);
  const auto moved = moved_nodes_.find(place.name);
  if (moved != moved_nodes_.end()) return moved->second;
  if (!is_plain_dict(place.value) || is_module_key(key) || is_optimizer(place.value)) {
    const std::vector<ModuleMoves::Target> targets = module_moves_.follow(place.name, place.name);
    if (!targets.empty() && !targets[0].path.empty()) return targets[0].path;
  }
  if (parent_name.empty()) return std::string(extras_.from_root(place.name).value_or(key));
  return child_of(parent_name, key, separator);
}

Arrangement::PlaceId Arrangement::home_of(const std::string& name) {
  for (std::string_view node = name; !node.empty();) {
    node = parent_of(node, separator);
    const auto [first, last] = by_name_.equal_range(node);
    for (auto found = first; found != last; ++found) {
      // A list has room only where it held a tensor before.
      const std::optional<std::uint64_t> index = parse_unsigned(within(name, node).value_or(""));
      if (containers_.at(found->second).is_dict ||
          (index && children_.contains({found->second, *index}))) {
        return found->second;
      }
    }
  }
  if (!containers_.contains(fallback_)) {
    throw invalid_argument("the file is one object, which has no room for a tensor named {}",
                           in_quotes(name));
  }
  containers_.at(fallback_).is_dict = true;
  return fallback_;
}

Arrangement::PlaceId Arrangement::put(const std::string& name, PlaceId parent, std::size_t position,
                                      Content content) {
  if (const auto old = containers_.find(parent);
      old != containers_.end() && position != at_the_end) {
    std::string key = key_text(places_[parent].value, position);
    // An object's whole state may be one tensor, which then has the object's name.
    const bool is_part = places_[parent].value.is(Type::object);
    const std::string old_name =
        is_part ? old->second.name : child_of(old->second.name, key, separator);
    // A name that was numbered to make it unique has not been edited either.
    const auto* entry = std::get_if<const Entry*>(&content);
    if (name == old_name ||
        (entry != nullptr && name == (*entry)->origin && name.starts_with(old_name + "#"))) {
      old->second.items.push_back({position, std::move(key), true, content});
      return parent;
    }
  }
  const PlaceId home = home_of(name);
  Container& container = containers_.at(home);
  const std::string key(within(name, container.name).value_or(name));
  for (; parent != home && parent != 0; parent = places_[parent].parent)
    position = places_[parent].position;
  if (parent != home) position = at_the_end;
  if (!container.is_dict) position = parse_unsigned(key).value_or(0);
  container.items.push_back({position, key, !container.is_dict, content});
  return home;
}

void Arrangement::put_other_values(PlaceId id) {
  const Place& place = places_[id];
  if (!place.value.is(Type::dict) && !place.value.is_sequence()) return;
  const std::size_t step = place.value.is(Type::dict) ? 2 : 1;
  for (std::size_t i = step - 1; i < place.value.items().size(); i += step) {
    const std::optional<Value> value = extras_.item_of(id, i);
    if (!value || children_.contains({id, i})) continue;
    const std::string key = key_text(place.value, i);
    const std::string original = child_of(place.name, key, separator);
    const std::optional<std::string_view> rooted = extras_.from_root(original);
    if (!rooted) continue;
    const std::string& container = containers_.at(id).name;
    std::string name =
        container.empty() ? std::string(*rooted) : child_of(container, key, separator);
    if (is_module_key(key)) {
      const std::vector<ModuleMoves::Target> targets = module_moves_.follow(original, place.name);
      if (!targets.empty() && !targets[0].path.empty()) name = targets[0].path;
    }
    put(name, id, i, *value);
  }
}

void Arrangement::follow_metadata() {
  // By home and key: the lowest doubt of a module that wants the key, and its index in `metadata`.
  std::map<std::pair<PlaceId, std::string>, std::pair<std::size_t, std::size_t>> taken;
  for (const Place& place : places_) {
    const std::optional<Value> metadata = place.tensor ? std::nullopt : metadata_of(place.value);
    for (std::size_t i = 1; metadata && i < metadata->items().size(); i += 2) {
      const std::string key = key_text(*metadata, i);
      const std::string path =
          key.empty() ? std::string(place.name) : child_of(place.name, key, separator);
      if (!extras_.from_root(path)) continue;
      for (const ModuleMoves::Target& target : module_moves_.follow(path, place.name)) {
        // The tensors may sit in a value of the module, such as a tuple of packed weights.
        PlaceId dict = target.home;
        while (dict != top_ && (!containers_.at(dict).is_dict ||
                                containers_.at(dict).name.size() > target.path.size())) {
          dict = containers_.at(dict).home;
        }
        Container& home = containers_.at(dict);
        const auto new_key = target.path == home.name ? std::optional<std::string_view>("")
                                                      : within(target.path, home.name);
        if (!new_key || !home.is_dict) continue;
        const auto [known, is_new] =
            taken.try_emplace({dict, std::string(*new_key)}, target.doubt, home.metadata.size());
        auto& [doubt, index] = known->second;
        if (is_new) home.metadata.emplace_back(*new_key, (*metadata)[i]);
        if (target.doubt < doubt) home.metadata[index].second = (*metadata)[i];
        doubt = std::min(doubt, target.doubt);
      }
    }
  }
}

}  // namespace tensorgraft::torch
