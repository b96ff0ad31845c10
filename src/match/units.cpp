#include "match/units.h"

#include <algorithm>
#include <map>

#include "match/form.h"

namespace tensorgraft::matching {
namespace {

std::string_view parent_in(std::string_view path) { return path.substr(0, leaf_start(path)); }

/// The scope that nearly all layers are in, such as `bert.`, which tells none from another.
std::string_view usual_prefix(const Scope& scope) {
  const std::string_view path = scope.layers[scope.layers.size() / 2]->path;
  std::string_view usual = scope.prefix;
  for (std::size_t end = usual.size(); end < path.size(); ++end) {
    if (!is_separator(path[end])) continue;
    const std::string_view prefix = path.substr(0, end + 1);
    const std::size_t inside = std::ranges::count_if(
        scope.layers, [&](const Layer* layer) { return layer->path.starts_with(prefix); });
    if (5 * inside < 4 * scope.layers.size() || meaning_of(prefix).concepts != 0) break;
    usual = prefix;
  }
  return usual;
}

/// A gated feed-forward that numbers its layers has `w1` and `w3` side by side.
void name_numbered_gates(std::vector<Unit>& parts) {
  std::map<std::string_view, Unit*> firsts;
  for (Unit& part : parts) {
    if (part.option.path.ends_with("w1")) firsts[parent_in(part.option.path)] = &part;
  }
  for (Unit& part : parts) {
    const auto first =
        part.option.path.ends_with("w3") ? firsts.find(parent_in(part.option.path)) : firsts.end();
    if (first == firsts.end() || first->second->signature != part.signature) continue;
    first->second->option.meaning.concepts |= is::gate;
    part.option.meaning.concepts |= is::up;
  }
}

void add_fused(std::vector<Unit>& parts) {
  constexpr Concepts fusible = is::qkv | is::gate | is::up;
  std::map<std::pair<std::string_view, Leaf>, std::map<Concepts, std::vector<std::size_t>>>
      siblings;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Concepts concepts = parts[i].option.meaning.concepts;
    if (any_of(concepts, fusible) && !any_of(concepts, is::norm))
      siblings[{parent_in(parts[i].option.path), parts[i].leaf}][concepts & fusible].push_back(i);
  }
  const std::vector<std::vector<Concepts>> sets{{is::query, is::key, is::value},
                                                {is::query, is::key | is::value},
                                                {is::key, is::value},
                                                {is::query, is::key},
                                                {is::gate, is::up}};
  for (auto& [parent, by_role] : siblings) {
    for (const std::vector<Concepts>& roles : sets) {
      if (!std::ranges::all_of(roles, [&](Concepts role) { return by_role[role].size() == 1; }))
        continue;
      Unit fused = parts[by_role[roles[0]][0]];
      fused.option.id = parts.size();
      for (const Concepts role : std::span(roles).subspan(1)) {
        const Unit& next = parts[by_role[role][0]];
        fused.layers.push_back(next.layers[0]);
        fused.option.meaning.concepts |= role;
        fused.signature[0] += next.signature[0];
      }
      parts.push_back(std::move(fused));
    }
  }
}

}  // namespace

bool Unit::is_free() const {
  return std::ranges::all_of(layers, [&](const Layer* layer) { return layer->at(leaf).is_free(); });
}

std::vector<Weight*> Unit::weights(Leaf which) const {
  std::vector<Weight*> weights;
  for (Layer* layer : layers) {
    if (!layer->at(which).is_free()) return {};
    weights.push_back(&layer->weights[static_cast<std::size_t>(which)]);
  }
  return weights;
}

std::vector<Unit> units_of(const Scope& scope) {
  std::vector<Unit> parts;
  if (scope.layers.empty()) return parts;
  const std::string_view usual = usual_prefix(scope);
  for (Layer* layer : scope.layers) {
    const auto* free = std::ranges::find_if(layer->weights, &Weight::is_free);
    if (free == layer->weights.end() || free->leaf > Leaf::mean) continue;
    const std::string_view path = scope.path_of(*layer);
    Option option{
        path, meaning_of(layer->path.starts_with(usual) ? layer->path.substr(usual.size()) : path),
        std::nullopt, parts.size(), layer->has(Leaf::bias)};
    if (scope.keeps_definition_order) option.position = parts.size();
    parts.push_back({{layer}, std::move(option), free->leaf, likely_form(*free).signature()});
  }
  name_numbered_gates(parts);
  add_fused(parts);
  return parts;
}

}  // namespace tensorgraft::matching
