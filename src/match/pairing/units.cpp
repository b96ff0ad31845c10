#include "match/pairing/units.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>

#include "base/names.h"
#include "match/model/numbered.h"

namespace tensorgraft::matching {
namespace {

constexpr Concepts fusible = is::qkv | is::gate | is::up;

std::string_view parent_in(std::string_view path) { return path.substr(0, leaf_start(path)); }

/// A gated feed-forward that numbers its layers has two that widen, and mostly the gate is the
/// first. Models agree on that where the two are `w1` and `w3`, but not where they are `w1` and
/// `w2`.
void name_numbered_gates(std::vector<Unit>& units) {
  std::map<std::string_view, std::map<std::string_view, Unit*>> series;
  for (Unit& unit : units) {
    auto [stem, number] = split_trailing_number(unit.path);
    if (stem.ends_with('_')) stem.remove_suffix(1);
    if (number.size() <= 1 && unit.part.leaf == Leaf::weight && unit.layer().is_matrix() &&
        !stem.empty() && !is_separator(stem.back()) &&
        (stem.ends_with('w') || any_of(unit.layer().concepts, is::feed_forward)))
      series[stem][number] = &unit;
  }
  for (const auto& [stem, members] : series) {
    Unit* gate = members.begin()->second;
    const Shape& shape = gate->layer().main().shape();
    const auto is_twin = [&](const auto& member) {
      return member.second != gate && member.second->layer().main().shape() == shape;
    };
    const auto up = std::ranges::find_if(members.rbegin(), members.rend(), is_twin);
    if (up == members.rend() || members.size() > 3 ||
        any_of(gate->meaning.concepts ^ up->second->meaning.concepts, is::gate))
      continue;
    const bool is_usual = stem.ends_with('w') && members.begin()->first == "1" && up->first == "3";
    if (!is_usual && (stem.ends_with('w') || shape.size() != 2 || shape[0] == shape[1])) continue;
    for (const auto& [number, unit] : members) {
      unit->meaning.concepts &= ~(is::gate | is::up);
      unit->meaning.concepts |= unit == gate ? is::gate : (unit == up->second ? is::up : is::down);
      unit->has_assumed_role = !is_usual && (unit == gate || unit == up->second);
    }
  }
}

Unit fused(Unit whole, const Unit& next) {
  whole.part.layers.push_back(next.part.layers[0]);
  whole.key.clear();
  whole.meaning.concepts |= next.meaning.concepts & fusible;
  whole.elements += next.elements;
  return whole;
}

void add_fused(std::vector<Unit>& units) {
  using Siblings = std::tuple<std::string_view, Leaf, Concepts, std::vector<std::string>>;
  std::map<Siblings, std::multimap<Concepts, std::size_t>> families;
  std::vector<std::size_t> feed_forward;
  for (std::size_t i = 0; i < units.size(); ++i) {
    const auto& [concepts, words] = units[i].meaning;
    if (any_of(concepts, is::norm) || units[i].is_attached()) continue;
    if (any_of(concepts, is::feed_forward)) feed_forward.push_back(i);
    if (!any_of(concepts, fusible)) continue;
    families[{parent_in(units[i].path), units[i].part.leaf, concepts & is::expert, words}].emplace(
        concepts & fusible, i);
  }
  const std::vector<std::vector<Concepts>> orders{{is::query, is::key, is::value},
                                                  {is::query, is::key | is::value},
                                                  {is::key, is::value},
                                                  {is::query, is::key},
                                                  {is::gate, is::up}};
  for (const auto& [siblings, by_role] : families) {
    for (const std::vector<Concepts>& roles : orders) {
      if (!std::ranges::all_of(roles, [&](Concepts role) { return by_role.count(role) == 1; }))
        continue;
      Unit whole = units[by_role.find(roles[0])->second];
      for (const Concepts role : std::span(roles).subspan(1))
        whole = fused(std::move(whole), units[by_role.find(role)->second]);
      // A block that runs attention and its feed-forward side by side may fuse all their inputs.
      for (std::size_t i = 0;
           roles.size() == 3 && feed_forward.size() <= 3 && i < feed_forward.size(); ++i)
        units.push_back(fused(whole, units[feed_forward[i]]));
      units.push_back(std::move(whole));
    }
  }
}

/// The units whose paths differ in one number, where `other` has a tensor with that many members.
void add_stacks(std::vector<Unit>& units, const Scope& other) {
  std::map<std::int64_t, std::set<std::size_t>> lengths_by_member;
  for (const Layer* layer : other.layers) {
    const Tensor& tensor = layer->main().entry->tensor;
    if (layer->main().is_free() && tensor.shape().size() > 1 && tensor.shape()[0] > 1)
      lengths_by_member[tensor.elements() / tensor.shape()[0]].insert(tensor.shape()[0]);
  }
  using Series = std::tuple<std::string_view, std::string_view, std::size_t, std::int64_t>;
  std::map<Series, std::map<std::int64_t, std::size_t>> stacks;
  for (std::size_t i = 0; i < units.size(); ++i) {
    const std::string_view path = units[i].path;
    if (!lengths_by_member.contains(units[i].elements) || units[i].is_attached()) continue;
    for (const std::string_view number : numbers_in(path)) {
      const std::size_t at = number.data() - path.data();
      stacks[{path.substr(0, at), path.substr(at + number.size()), units[i].part.layers.size(),
              units[i].elements}][value_of(number)] = i;
    }
  }
  for (const auto& [series, members] : stacks) {
    Unit stack = units[members.begin()->second];
    const auto is_like_first = [&](const auto& member) {
      return units[member.second].part.first().shape() == stack.part.first().shape();
    };
    if (!lengths_by_member[stack.elements].contains(members.size()) || members.begin()->first > 1 ||
        members.rbegin()->first - members.begin()->first >= std::ssize(members) ||
        !std::ranges::all_of(members, is_like_first))
      continue;
    if (stack.is_single())
      stack.key = key_of(std::string(std::get<0>(series)) += std::get<1>(series));
    stack.part.layers.clear();
    for (const auto& [number, i] : members)
      std::ranges::copy(units[i].part.layers, std::back_inserter(stack.part.layers));
    stack.part.stacked = members.size();
    stack.elements *= std::ssize(members);
    units.push_back(std::move(stack));
  }
}

}  // namespace

bool Unit::is_free() const {
  return std::ranges::all_of(part.layers,
                             [&](const Layer* layer) { return layer->at(part.leaf).is_free(); });
}

std::vector<Unit> units_of(const Scope& scope, const Scope& other) {
  std::unordered_set<std::int64_t> lone_vectors;
  for (const Layer* layer : other.layers) {
    if (!layer->at(Leaf::weight).is_free() || (layer->is_bare && !layer->is_matrix()))
      lone_vectors.insert(layer->at(layer->has(Leaf::bias) ? Leaf::bias : layer->main().leaf)
                              .entry->tensor.elements());
  }
  std::vector<Unit> units;
  for (Layer* layer : scope.layers) {
    const auto* free = std::ranges::find_if(layer->weights, &Weight::is_free);
    if (free == layer->weights.end() || free->leaf > Leaf::mean) continue;
    const std::string_view path = scope.path_of(*layer);
    const Unit& unit = units.emplace_back(
        Unit{{{layer}, free->leaf},
             path,
             key_of(path),
             meaning_of(path.substr(leaf_start(
                 path.substr(0, std::ranges::mismatch(path, scope.root).in1 - path.begin())))),
             free->entry->tensor.elements()});
    const Weight& bias = layer->at(Leaf::bias);
    if (free->leaf == Leaf::weight && free->shape().size() > 1 && bias.is_free() &&
        lone_vectors.contains(bias.entry->tensor.elements())) {
      units.push_back(
          {{{layer}, Leaf::bias}, path, unit.key, unit.meaning, bias.entry->tensor.elements()});
    }
  }
  name_numbered_gates(units);
  add_fused(units);
  add_stacks(units, other);
  return units;
}

}  // namespace tensorgraft::matching
