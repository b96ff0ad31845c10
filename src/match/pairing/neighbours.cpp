#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/names.h"
#include "match/model/numbered.h"
#include "match/pairing/clues.h"
#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

std::vector<std::string> nodes_above(std::string_view path) {
  std::vector<std::string> nodes;
  for (std::size_t end = 0; end < path.size(); ++end) {
    if (is_separator(path[end])) nodes.emplace_back(path.substr(0, end + 1));
  }
  return nodes;
}

}  // namespace

Neighbours::Neighbours(const Units& units) : units_(units) {
  std::map<double, Sides<Groups>> by_size;
  for (const std::size_t side : {0, 1}) {
    std::unordered_map<std::string_view, std::size_t> series_lengths;
    for (const Unit& unit : units[side])
      series_lengths[without_serial(unit.path)] += unit.is_single() && !unit.is_attached() ? 1 : 0;
    for (const Unit& unit : units[side]) {
      if (groups_of_[side].emplace_back(); !unit.is_free()) continue;
      std::vector<std::string> names = nodes_above(unit.path);
      const Shape signature = signature_of(unit.part.first());
      const auto [stem, number] = split_trailing_number(unit.path);
      // A norm has the place of its layer, or follows it in a Sequential. Keras and Flax count each
      // kind of layer by itself, so equal numbers mean nothing unless there are as many of each.
      const bool follows = signature.size() == 1 && value_of(number) > 0 &&
                           (stem.empty() || is_separator(stem.back()));
      const std::string place =
          follows ? place_of(formatted("{}{}", stem, value_of(number) - 1)) : place_of(unit.path);
      names.push_back(
          formatted("{} {} {}", place, signature[0], series_lengths[without_serial(unit.path)]));
      if (signature.size() > 1) names.push_back(std::string(unit.path) + "/");
      groups_of_[side].back() = join(side, names, unit.is_single() ? 1 : 0);
      for (const std::size_t group : groups_of_[side].back())
        groups_[side][group].elements +=
            unit.is_single() && signature.size() > 1 ? static_cast<double>(unit.elements) : 0;
    }
    for (std::size_t group = 0; group < groups_[side].size(); ++group) {
      if (groups_[side][group].members > 1 &&
          names_[side][group].find(' ') == std::string_view::npos)
        by_size[groups_[side][group].elements][side].push_back(group);
    }
    for (Groups& groups : groups_of_[side])
      std::ranges::sort(groups, {},
                        [&](std::size_t group) { return groups_[side][group].members; });
  }
  // A node of the source and one of the target correspond if no other node holds as many elements.
  for (const auto& [elements, nodes] : by_size) {
    const auto is_one_node = [&](std::size_t side) {
      return !nodes[side].empty() && std::ranges::all_of(nodes[side], [&](std::size_t node) {
        return names_[side][node].starts_with(names_[side][nodes[side][0]]);
      });
    };
    if (elements > 0 && is_one_node(0) && is_one_node(1)) vote(nodes[0], nodes[1], 1);
  }
}

Neighbours::Groups Neighbours::join(std::size_t side, const std::vector<std::string>& names,
                                    std::size_t layers) {
  Groups groups;
  for (const std::string& name : names) {
    groups.push_back(names_[side].add(name).first);
    groups_[side].resize(names_[side].size());
    groups_[side][groups.back()].members += layers;
  }
  layers_[side] += layers;
  return groups;
}

void Neighbours::vote(const Groups& source, const Groups& target, std::size_t layers) {
  for (const std::size_t group : target) groups_[1][group].paired += layers;
  for (const std::size_t group : source) {
    groups_[0][group].paired += layers;
    for (const std::size_t other : target) {
      // A group of one says nothing of any other layer.
      if (groups_[0][group].members + groups_[1][other].members > 2)
        votes_[mixed(mixed(1, group), other)] += layers;
    }
  }
}

std::uint64_t Neighbours::shift_of(std::size_t source, std::size_t target) const {
  const std::string_view from = units_[0][source].path;
  const std::string_view to = units_[1][target].path;
  const Sides<std::vector<std::string_view>> numbers{numbers_in(from), numbers_in(to)};
  if (numbers[0].size() != 1 || numbers[1].size() != 1) return 0;
  return mixed(mixed(hash_without_numbers(from), hash_without_numbers(to)),
               value_of(numbers[1][0]) - value_of(numbers[0][0]));
}

void Neighbours::add_pair(std::size_t source, std::size_t target) {
  vote(groups_of_[0][source], groups_of_[1][target], 1);
  if (const std::uint64_t shift = shift_of(source, target)) ++votes_[shift];
}

void Neighbours::add_blocks(const Sides<std::string_view>& paths, std::size_t layers) {
  vote(join(0, nodes_above(paths[0]), layers), join(1, nodes_above(paths[1]), layers), layers);
}

double Neighbours::odds_of(std::size_t source, std::size_t target) const {
  const auto count_of = [&](std::uint64_t key) {
    const auto found = votes_.find(key);
    return found == votes_.end() ? 0.0 : static_cast<double>(found->second);
  };
  const Sides<const Groups*> own{&groups_of_[0][source], &groups_of_[1][target]};
  double sum = 0;
  for (const std::size_t side : {0, 1}) {
    // The closer a group, the more it counts.
    double weight = odds::same_neighbours / 2;
    for (const std::size_t number : *own[side]) {
      const Group& group = groups_[side][number];
      if (group.paired == 0) continue;
      double best = 0;
      for (const std::size_t other : *own[1 - side]) {
        const double shared =
            count_of(side == 0 ? mixed(mixed(1, number), other) : mixed(mixed(1, other), number));
        const auto either = static_cast<double>(group.paired + groups_[1 - side][other].paired);
        best = std::max(best, shared / (either - shared));
      }
      const double share = static_cast<double>(group.members) / static_cast<double>(layers_[side]);
      sum += weight * best * best * std::max(1 - share, 0.0);
      weight /= 3;
    }
  }
  return sum + (odds::same_shift * std::min(count_of(shift_of(source, target)), 2.0));
}

}  // namespace tensorgraft::matching
