#include "match/pairing/clues.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "match/model/numbered.h"
#include "match/pairing/odds.h"
#include "match/pairing/order.h"

namespace tensorgraft::matching {
namespace {

/// Unlikely to be met twice by chance. Within blocks that correspond, size does not matter, and a
/// new head may well have as few classes as the old one.
bool is_rare(const Shape& signature, bool is_in_block, bool is_head) {
  const std::int64_t large = is_in_block ? 1 : (is_head ? 64 : 16);
  constexpr std::int64_t vocabulary = 20'000;
  if (signature.size() != 2) return signature.size() > 2 || signature[0] >= vocabulary;
  return signature[0] != signature[1] && std::min(signature[0], signature[1]) >= large;
}

/// What tells a layer from its siblings. A norm after attention is not attention's norm.
Concepts telling(const Meaning& meaning) {
  Concepts concepts = meaning.concepts;
  if (all_of(concepts, is::norm | is::after)) concepts &= ~(is::attention | is::feed_forward);
  if (any_of(concepts, is::qkv)) concepts |= is::attention;
  if (any_of(concepts, is::gate | is::up | is::down)) concepts |= is::feed_forward;
  if (all_of(concepts, is::feed_forward | is::output)) concepts ^= is::output | is::down;
  if (std::ranges::count(meaning.words, "context") > 0) concepts |= is::text;
  return concepts;
}

/// The numbered runs in which equal numbers cannot be trusted: each side has members that the other
/// lacks, or one has more and some that both have do not fit.
class ShiftedRuns {
 public:
  void add(std::string_view key, std::size_t side) {
    for_each_run(key, [&](auto, auto member) { sides_of_member_[member] |= 1U << side; });
  }

  void conclude(std::span<const std::string_view> misfits) {
    for (const auto& [member, sides] : sides_of_member_) {
      const std::string_view run = member.substr(0, member.rfind('.', member.size() - 2) + 1);
      if (sides != both) sides_with_more_[run] |= sides;
    }
    for (const std::string_view key : misfits) {
      for_each_run(key, [&](auto run, auto) {
        if (sides_with_more_.contains(run)) sides_with_more_[run] = both;
      });
    }
  }

  bool has(std::string_view key) {
    bool found = false;
    for_each_run(key, [&](auto run, auto) { found |= sides_with_more_[run] == both; });
    return found;
  }

 private:
  static constexpr unsigned both = 3;

  /// Calls `visit` with each run and each member of a run that a key lies in: `h.` and `h.3.`.
  template <typename Visit>
  static void for_each_run(std::string_view key, const Visit& visit) {
    for (std::size_t start = 0, end = 0; start < key.size(); start = end + 1) {
      end = key.find('.', start);
      if (is_digit(key[start])) visit(key.substr(0, start), key.substr(0, end + 1));
    }
  }

  std::unordered_map<std::string_view, unsigned> sides_of_member_;
  std::unordered_map<std::string_view, unsigned> sides_with_more_;
};

/// The pairs of scopes below which names agree, the two roots first, each with the odds of a name.
std::vector<std::pair<Sides<std::string>, double>> likely_scopes(
    const Units& units, std::span<const Sides<std::string_view>> blocks) {
  constexpr std::size_t enough = 2;
  constexpr std::size_t most = 8;
  constexpr std::size_t for_blocks = 1'000'000;
  std::map<Sides<std::string>, std::size_t> votes;
  const auto vote = [&](std::string_view a, std::string_view b, std::size_t count) {
    const std::size_t tail = common_tail(a, b, ".");
    if (tail == 0 || a == b) return;
    votes[{std::string(a.substr(0, a.size() - tail)), std::string(b.substr(0, b.size() - tail))}] +=
        count;
  };
  Sides<std::vector<std::string_view>> keys;
  for (const std::size_t side : {0, 1}) {
    // Of very many targets, a sample is enough.
    for (std::size_t i = 0; i < units[side].size(); i += 1 + (side * units[side].size() / 512)) {
      if (!units[side][i].is_attached()) keys[side].push_back(units[side][i].key);
    }
  }
  for (const Edge& edge : likely_edges(keys[0], keys[1], 20'000))
    vote(keys[0][edge.source], keys[1][edge.target], 1);
  // Blocks have the same names inside, so which is which is for their order to tell.
  std::erase_if(votes, [](const auto& vote) {
    return std::ranges::any_of(vote.first[0] + vote.first[1], is_digit);
  });
  for (const auto& [source, target] : blocks.first(std::min(blocks.size(), 8 * most)))
    vote(key_of(source), key_of(target), for_blocks);
  std::vector<Sides<std::string>> scopes;
  for (const auto& [pair, count] : votes) {
    // Two names show no rename of a scope that the other side has too.
    const auto is_kept = [&, &pair = pair](std::size_t side) {
      const std::string_view own = std::string_view(pair[side]).substr(0, pair[side].size() - 1);
      return !own.empty() && std::ranges::any_of(keys[1 - side], [&](std::string_view key) {
        return contains(key, own.substr(leaf_start(own)));
      });
    };
    if (count > enough || (count >= std::min({enough, keys[0].size(), keys[1].size()}) &&
                           (pair[0].empty() || pair[1].empty() || (!is_kept(0) && !is_kept(1)))))
      scopes.push_back(pair);
  }
  std::ranges::stable_sort(scopes, std::greater(), [&](const auto& pair) { return votes[pair]; });
  scopes.resize(std::min(scopes.size(), most));
  std::vector<std::pair<Sides<std::string>, double>> scored{{{}, odds::same_name}};
  for (const Sides<std::string>& pair : scopes)
    scored.emplace_back(pair, odds::same_name + (votes[pair] >= for_blocks ? odds::same_path : 0));
  return scored;
}

/// As when a feature is added. Inserting a layer would have changed some layer's outputs too.
bool has_other_outputs(const Unit& source, const Unit& target) {
  const Shape from = signature_of(source.part.first());
  const Shape to = signature_of(target.part.first());
  return source.elements != target.elements &&
         (from.size() != 2 || to.size() != 2 || from[0] != to[0]);
}

/// The ranks in the file, where it keeps the order of definition and no name contradicts that.
bool rank_as_defined(const std::vector<const Unit*>& units, std::vector<Rank>& ranks) {
  for (std::size_t i = 0; i < units.size(); ++i) {
    // Models do not define the parts of a block in the order in which those run.
    if (i < ranks[i].first || i > ranks[i].last ||
        any_of(units[i]->meaning.concepts ^ units[0]->meaning.concepts,
               is::attention | is::feed_forward))
      return false;
  }
  for (std::size_t i = 0; i < units.size(); ++i) ranks[i] = {i, i};
  return true;
}

std::vector<std::string> nodes_above(std::string_view path) {
  std::vector<std::string> nodes;
  for (std::size_t end = 0; end < path.size(); ++end) {
    if (is_separator(path[end])) nodes.emplace_back(path.substr(0, end + 1));
  }
  return nodes;
}

}  // namespace

double odds_of_shapes(const Unit& source, const Unit& target, const Fit* fit, bool is_in_block) {
  const Layer& from = source.layer();
  const Layer& to = target.layer();
  double sum = is_in_block ? odds::in_paired_blocks : 0;
  const bool is_head = !is_in_block && (from.is_output_layer() || to.is_output_layer());
  const bool is_named_head = any_of(from.concepts | to.concepts, is::head);
  if (fit != nullptr && (is_rare(fit->signature, is_in_block, is_named_head) ||
                         (from.scores_tokens && to.scores_tokens))) {
    sum += odds::rare_shape;
  } else {
    sum += odds::common_shape +
           (is_head && !any_of(from.concepts & to.concepts, is::norm) ? odds::small_head : 0);
  }
  if (source.is_attached() || target.is_attached()) sum += odds::bias_apart;
  const auto is_open = [](const Layer& layer) {
    return layer.orientation == Orientation::unknown ||
           (layer.is_bare && any_of(layer.concepts, is::expert));
  };
  if (fit != nullptr && fit->is_unusual)
    sum += is_open(from) || is_open(to) ? odds::against_unknown_orientation
                                        : odds::against_orientation;
  if (from.has(Leaf::mean) != to.has(Leaf::mean)) sum += odds::lone_statistics;
  if (from.has(Leaf::bias) != to.has(Leaf::bias)) sum += odds::lone_bias;
  if (source.part.leaf != target.part.leaf && !from.has(Leaf::mean)) sum += odds::other_leaf;
  if (from.is_bare != to.is_bare && !from.is_matrix()) sum += odds::lone_bare;
  if ((from.is_token_table() && to.is_token_table()) || (from.scores_tokens && to.scores_tokens))
    sum += odds::by_token;
  if (from.is_buffer() || to.is_buffer()) sum += odds::buffer;
  if (source.part.stacked + target.part.stacked > 0 && fit != nullptr && fit->signature.size() < 2)
    sum += odds::stacked_vectors;
  return sum;
}

double odds_of_words(const Meaning& source, const Meaning& target,
                     const std::unordered_map<std::string_view, double>& rarity) {
  if (contradict(source.concepts, target.concepts)) return odds::contradiction;
  if (source == Meaning() || target == Meaning()) return 0;
  double sum = source == target ? odds::same_meaning : 0;
  double against = 0;
  const auto add = [&](double clue) { (clue > 0 ? sum : against) += clue; };
  const Concepts from = telling(source);
  const Concepts to = telling(target);
  for (const auto& [concepts, shared, lone] : odds::concepts) {
    if (any_of(from | to, concepts)) add(any_of(from & to, concepts) ? shared : lone);
  }
  Sides<bool> has_own{};
  for (const std::size_t side : {0, 1}) {
    for (const std::string& word : (side == 0 ? source : target).words) {
      double best = odds::lone_word;
      for (const std::string& other : (side == 0 ? target : source).words) {
        if (other.ends_with(word) || other.starts_with(word) || word.starts_with(other) ||
            word.ends_with(other))
          best = std::max(best, (other == word ? odds::shared_word : odds::related_word) / 2);
      }
      const auto known = rarity.find(word);
      add(best * (known != rarity.end() ? known->second : 1));
      has_own[side] |= best < 0;
    }
  }
  if (has_own[0] && has_own[1]) add(odds::other_words);
  // Names of two code bases differ in many ways at once, so these clues are not independent.
  return sum + std::max(against, (against - 1) / 2);
}

std::unordered_map<std::string_view, double> rarity_of_words(const Units& units) {
  std::unordered_map<std::string_view, double> rarity;
  for (const std::vector<Unit>& side : units) {
    for (const Unit& unit : side) {
      for (const std::string& word : unit.meaning.words) rarity[word] += 1;
    }
  }
  const auto all = static_cast<double>(units[0].size() + units[1].size());
  for (auto& [word, count] : rarity) count = 1 - (std::max(count - 2, 0.0) / all);
  return rarity;
}

std::vector<Edge> same_names(const Units& units, std::span<const Sides<std::string_view>> blocks) {
  std::vector<Edge> edges;
  for (const auto& scored : likely_scopes(units, blocks)) {
    const Sides<std::string>& scopes = scored.first;
    const auto rest_of = [&](std::size_t side, std::size_t i) {
      const std::string_view key = units[side][i].key;
      const std::string_view path = units[side][i].path;
      // The number of `fc1` is no name by itself.
      const bool is_below = units[side][i].part.width() == 1 && key.starts_with(scopes[side]) &&
                            (scopes[side].empty() ||
                             std::ranges::any_of(key.substr(scopes[side].size()), is_letter) ||
                             is_digit(path[std::min(leaf_start(path), path.size() - 1)]));
      return is_below ? std::optional(key.substr(scopes[side].size())) : std::nullopt;
    };
    ShiftedRuns shifted;
    std::unordered_multimap<std::string_view, std::size_t> sources;
    for (std::size_t i = 0; i < units[0].size(); ++i) {
      if (const auto rest = rest_of(0, i)) shifted.add(sources.emplace(*rest, i)->first, 0);
    }
    std::vector<Edge> found;
    std::vector<std::string_view> misfits;
    std::size_t targets = 0;
    for (std::size_t j = 0; j < units[1].size(); ++j) {
      const auto rest = rest_of(1, j);
      if (!rest) continue;
      shifted.add(*rest, 1);
      ++targets;
      for (auto [at, end] = sources.equal_range(*rest); at != end; ++at) {
        const Unit& source = units[0][at->second];
        if (source.is_attached() || units[1][j].is_attached()) {
          if (source.part.leaf != units[1][j].part.leaf) continue;
        } else if (has_other_outputs(source, units[1][j])) {
          misfits.push_back(*rest);
        }
        const bool is_exact = source.path == units[1][j].path &&
                              source.layer().is_bare == units[1][j].layer().is_bare;
        found.push_back({at->second, j, scored.second + (is_exact ? odds::same_path : 0)});
      }
    }
    // Two names agree by chance, unless they are all that a scope has.
    const std::size_t fewer = std::min(sources.size(), targets);
    if (scopes != Sides<std::string>() && 5 * found.size() < (found.size() > 2 ? 3 : 5) * fewer)
      continue;
    shifted.conclude(misfits);
    std::ranges::copy_if(found, std::back_inserter(edges), [&](const Edge& edge) {
      return !shifted.has(rest_of(1, edge.target).value_or(""));
    });
  }
  return edges;
}

void score_ranks(const Sides<Scope>& scopes, const Units& units, std::span<Edge> edges,
                 bool files_are_in_step) {
  Sides<std::map<std::size_t, std::size_t>> places;
  for (const Edge& edge : edges) {
    places[0].emplace(edge.source, 0);
    places[1].emplace(edge.target, 0);
  }
  if (places[0].size() != places[1].size() || places[0].size() < 2) return;
  Sides<std::vector<const Unit*>> members;
  Sides<std::vector<Rank>> ranks;
  Sides<bool> is_chain{};
  for (const std::size_t side : {0, 1}) {
    std::vector<std::string_view> paths;
    for (auto& [unit, place] : places[side]) {
      place = paths.size();
      paths.push_back(members[side].emplace_back(&units[side][unit])->path);
    }
    ranks[side] = ranks_of(paths);
    is_chain[side] =
        std::ranges::all_of(ranks[side], [](Rank rank) { return rank.first == rank.last; });
  }
  // Two files may list like things in any order, so one side at least must be a true sequence.
  bool goes_by_file = false;
  for (const std::size_t side : {0, 1}) {
    if (!is_chain[side] && scopes[side].keeps_definition_order &&
        (is_chain[1 - side] || files_are_in_step))
      goes_by_file |= rank_as_defined(members[side], ranks[side]);
  }
  // Models disagree on where these come, so no order gives them to a layer without the role.
  const auto gates_in = [&](std::size_t side) {
    return std::ranges::count_if(
        members[side], [](const Unit* unit) { return any_of(unit->meaning.concepts, is::gate); });
  };
  const Concepts roles = is::shortcut | (gates_in(0) != gates_in(1) ? is::gate | is::up : 0) |
                         (goes_by_file ? is::qkv : 0);
  for (Edge& edge : edges) {
    if (any_of(units[0][edge.source].meaning.concepts ^ units[1][edge.target].meaning.concepts,
               roles))
      continue;
    const Rank a = ranks[0][places[0][edge.source]];
    const Rank b = ranks[1][places[1][edge.target]];
    if (a.first > b.last || b.first > a.last) continue;
    const std::size_t shared = std::min(a.last, b.last) - std::max(a.first, b.first) + 1;
    edge.score = (goes_by_file ? odds::same_rank_in_file : odds::same_rank) *
                 static_cast<double>(shared) /
                 static_cast<double>((a.last - a.first + 1) * (b.last - b.first + 1));
  }
}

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
  // Two nodes are each other's if no other holds as many weights.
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
