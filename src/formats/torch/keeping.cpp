// What --keep and --dequantize leave of the values that are no tensors.

#include <algorithm>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "formats/torch/extras.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

/// Cuts values down to the parts that globs match.
class ValueFilter {
 public:
  ValueFilter(std::span<const std::string> globs, std::set<std::string>& matched,
              pickle::Document& document, std::uint64_t work)
      : globs_(globs), matched_(matched), document_(document), work_left_(work) {}

  /// A dict or an object of which only some items match becomes a dict of those.
  std::optional<Value> filtered(const std::string& name, Value value) {
    if (work_left_-- == 0)
      throw limit_exceeded("the pickle's shared references expand to too many names");
    if (keeps_value(globs_, name, value.has_items(), matched_)) return value;
    const std::optional<Value> dict = value.has_items() ? value.mapping() : std::nullopt;
    if (!dict || ancestors_.size() == deepest || !ancestors_.insert(value.identity()).second)
      return std::nullopt;
    std::vector<Value> items;
    for (std::size_t i = 1; i < dict->items().size(); i += 2) {
      if (const auto item = filtered(child_of(name, key_text(*dict, i), separator), (*dict)[i]))
        items.insert(items.end(), {(*dict)[i - 1], *item});
    }
    ancestors_.erase(value.identity());
    return items.empty() ? std::nullopt : std::optional(document_.node(Type::dict, items));
  }

 private:
  static constexpr std::size_t deepest = 16;

  std::span<const std::string> globs_;
  std::set<std::string>& matched_;
  pickle::Document& document_;
  std::uint64_t work_left_;
  std::unordered_set<const void*> ancestors_;
};

/// For each place: whether it cannot be loaded without all of its values, as an optimizer and the
/// arguments of an object cannot.
std::vector<bool> indivisible_places(const std::vector<Place>& places) {
  std::vector<bool> indivisible(places.size());
  for (std::size_t id = 0; id < places.size(); ++id) {
    const Place& place = places[id];
    const bool is_argument = id > 0 && places[place.parent].value.is(Type::object) &&
                             (place.value.is(Type::tuple) || place.position == pickle::keywords);
    indivisible[id] =
        !place.tensor && (indivisible[place.parent] || is_argument || is_optimizer(place.value));
  }
  return indivisible;
}

/// The module whose state dict has this value, and does not load without it. Empty for any other.
std::string_view module_needing(std::string_view name) {
  for (const std::string_view key : {"._packed_params.", "._extra_state"}) {
    if (const std::size_t end = name.find(key); end != std::string_view::npos)
      return name.substr(0, end);
  }
  return {};
}

/// Where the innermost moved node above `original` has taken it. Empty when none has moved.
std::optional<std::string> name_after(const NodeMoves& moves, std::string_view original) {
  for (std::string_view node = original; !(node = parent_of(node, separator)).empty();) {
    if (const auto moved = moves.find(node); moved != moves.end())
      return child_of(moved->second, original.substr(node.size() + 1), separator);
  }
  return std::nullopt;
}

}  // namespace

bool keeps_value(std::span<const std::string> globs, const std::string& name, bool has_items,
                 std::set<std::string>& matched) {
  bool is_kept = false;
  for (const std::string& glob : globs) {
    if (!glob_matches(glob, name) && !(has_items && glob_matches(glob, name + separator))) continue;
    matched.insert(glob);
    is_kept = true;
  }
  return is_kept;
}

ExtrasPtr TorchExtras::kept(std::span<const Entry> entries, std::span<const std::string> globs,
                            std::set<std::string>& matched) const {
  const std::vector<Place>& places = tree_->places;
  std::unordered_set<std::string_view> origins(entries.size());
  std::unordered_set<std::string_view> modules;
  for (const Entry& entry : entries) {
    std::string_view node = *origins.insert(entry.origin.view()).first;
    do {
      node = parent_of(node, separator);
    } while (!node.empty() && modules.insert(node).second);
  }
  std::vector<bool> has_tensors(places.size());
  for (std::size_t id = places.size(); id-- > 1;) {
    if (places[id].tensor ? origins.contains(places[id].name) : has_tensors[id])
      has_tensors[id] = has_tensors[places[id].parent] = true;
  }
  const std::vector<bool> indivisible = indivisible_places(places);

  auto extras = std::make_shared<TorchExtras>(*this);
  ValueFilter filter(globs, matched,
                     *extras->documents_.emplace_back(std::make_shared<pickle::Document>()),
                     most_steps_in(tree_->archive.document));
  std::vector<bool> is_used = has_tensors;
  const NodeMoves moves = moved_nodes();
  for (const auto& [name, value, place, position] : others()) {
    const std::string original =
        child_of(places[place].name, key_text(places[place].value, position), separator);
    const std::optional<Value> rest =
        filter.filtered(name_after(moves, original).value_or(name), value);
    const bool is_needed =
        (indivisible[place] && has_tensors[place]) || modules.contains(module_needing(original));
    if (!is_needed) extras->changed_items_[{place, position}] = rest;
    if (is_needed || rest) is_used[place] = true;
  }
  for (std::size_t id = places.size(); id-- > 1;) {
    const Place& place = places[id];
    if (is_used[id]) {
      is_used[place.parent] = true;
    } else if (!place.tensor && !places[place.parent].value.is(Type::object) &&
               !is_optimizer(places[place.parent].value)) {
      extras->changed_items_[{place.parent, place.position}] = std::nullopt;
    }
  }
  return extras;
}

ExtrasPtr TorchExtras::dequantized() const {
  const std::vector<Place>& places = tree_->places;
  auto extras = std::make_shared<TorchExtras>(*this);
  for (const Other& other : others()) {
    if (other.name.ends_with("_packed_params.dtype"))
      extras->changed_items_[{other.place, other.position}] = std::nullopt;
  }
  // The tuple of a weight and its bias, which leave it.
  for (const Place& place : places) {
    if (place.value.is(Type::tuple) && place.name.ends_with("_packed_params._packed_params"))
      extras->changed_items_[{place.parent, place.position}] = std::nullopt;
  }
  return extras;
}

}  // namespace tensorgraft::torch
