#include "match/blocks.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "checkpoint/lookup.h"
#include "match/choice.h"
#include "match/layers.h"
#include "match/numbered.h"

namespace tensorgraft::matching {
namespace {

/// Blocks within blocks go no deeper.
constexpr int most_depth = 8;
/// More pairs of runs than this are not compared each with each.
constexpr std::size_t most_runs = 10'000;

struct Block {
  Scope scope;
  /// The prefix up to its first number, which the blocks of a stack share however they nest.
  std::string_view stack;
  /// The prefix up to its own number.
  std::string_view siblings;
  /// The elements of its matrices, which no transpose, split or join changes.
  std::int64_t elements = 0;
  std::size_t matrices = 0;

  void add(Layer* layer) {
    scope.layers.push_back(layer);
    if (!layer->is_matrix()) return;
    elements += std::min<std::int64_t>(layer->main().entry->tensor.elements(), 1LL << 40);
    ++matrices;
  }
};

using Blocks = std::vector<const Block*>;

/// Where the index that starts at `start` ends, with the mark after it: `3.`, or `2a_` in Keras.
/// Zero when the digits are part of a word.
std::size_t end_of_index(std::string_view path, std::size_t start) {
  std::size_t end = start;
  while (end < path.size() && is_digit(path[end])) ++end;
  const auto is_mark = [&](std::size_t at) {
    return at + 1 < path.size() && (is_separator(path[at]) || path[at] == '_' || path[at] == '-');
  };
  if (is_mark(end)) return end + 1;
  const bool counts_axes = path.substr(0, end + 1).ends_with("onv2d");
  return end < path.size() && is_mark(end + 1) && !counts_axes ? end + 2 : 0;
}

/// At any depth, outer ones first.
std::vector<Block> blocks_in(const Scope& scope) {
  std::vector<Block> blocks;
  std::unordered_map<std::string_view, std::size_t> by_prefix;
  for (Layer* layer : scope.layers) {
    const std::string_view path = layer->path;
    std::string_view stack;
    int depth = 0;
    for (std::size_t at = scope.prefix.size(); at < path.size() && depth < most_depth; ++at) {
      if (!is_digit(path[at]) || (at > 0 && is_digit(path[at - 1]))) continue;
      const std::size_t end = end_of_index(path, at);
      if (end == 0) continue;
      if (depth++ == 0) stack = path.substr(0, at);
      const auto [found, is_new] = by_prefix.try_emplace(path.substr(0, end), blocks.size());
      if (is_new) {
        blocks.push_back(
            {{{}, path.substr(0, end), scope.keeps_definition_order}, stack, path.substr(0, at)});
      }
      blocks[found->second].add(layer);
    }
  }
  // A number without siblings is only part of a name, and a single layer is no block.
  std::unordered_map<std::string_view, std::size_t> members;
  for (const Block& block : blocks) ++members[block.siblings];
  std::erase_if(blocks, [&](const Block& block) {
    const bool is_whole = block.scope.layers.size() * 10 > scope.layers.size() * 9;
    const bool starts_run = value_of(block.scope.prefix.substr(block.siblings.size(), 1)) == 0;
    return block.matrices < 2 || is_whole || (members[block.siblings] < 2 && !starts_run);
  });
  return blocks;
}

/// All that matching looks at in a scope.
std::uint64_t hash_of_scope(const Scope& scope) {
  std::uint64_t hash = 0;
  for (const Layer* layer : scope.layers) {
    hash = mixed(hash, std::hash<std::string_view>()(scope.path_of(*layer)));
    hash = mixed(mixed(hash, layer->concepts), static_cast<std::uint64_t>(layer->orientation));
    for (const Weight& weight : layer->weights) {
      hash = mixed(hash, weight.is_free() ? 1 : 2);
      if (weight.entry == nullptr) continue;
      hash = mixed(hash, static_cast<std::uint64_t>(weight.dtype()));
      for (const std::int64_t size : weight.shape()) hash = mixed(hash, size);
    }
  }
  return hash;
}

/// The links of one pair of blocks, with each weight as its place in its block.
struct Solution {
  using Places = std::vector<std::pair<std::size_t, Leaf>>;
  struct Placed {
    Places sources;
    Places targets;
    std::shared_ptr<const Transform> transform;
  };
  std::vector<Placed> links;
};

class Matcher {
 public:
  explicit Matcher(Links& links) : links_(links) {}

  void match(const Scope& source, const Scope& target, int depth) {
    Level level{{&source, &target}, {blocks_in(source), blocks_in(target)}, depth};
    if (depth < most_depth) {
      pair_reversed(level);
      pair_by_mass(level, false);
      pair_by_count(level);
      pair_by_mass(level, true);
    }
    if (depth == 0) pair_branches(level);
    link_layers(rest_of(source, level), rest_of(target, level), links_);
  }

 private:
  struct Level {
    std::array<const Scope*, 2> scopes;
    std::array<std::vector<Block>, 2> blocks;
    int depth;
    /// Layers of the blocks that are paired.
    std::unordered_set<const Layer*> paired{};
    /// Those of them that have candidates there.
    std::unordered_set<const Layer*> undecided{};

    bool is_open(const Block& block) const {
      return std::ranges::none_of(block.scope.layers,
                                  [&](const Layer* layer) { return paired.contains(layer); });
    }
  };

  /// A layer that found nothing in its block may lie outside it on the other side.
  static Scope rest_of(const Scope& scope, const Level& level) {
    Scope rest = scope;
    std::erase_if(rest.layers, [&](const Layer* layer) {
      return level.undecided.contains(layer) || (!layer->is_free() && level.paired.contains(layer));
    });
    return rest;
  }

  /// The open blocks of each stack, in order, without those that lie in another of them.
  static std::vector<Blocks> stacks_of(const Blocks& blocks, const Level& level,
                                       std::string_view Block::* name) {
    std::map<std::string_view, Blocks> by_name;
    for (const Block* block : blocks) {
      if (level.is_open(*block)) by_name[block->*name].push_back(block);
    }
    std::vector<Blocks> stacks;
    for (auto& [prefix, members] : by_name) {
      std::ranges::sort(members, natural_less, [](const Block* one) { return one->scope.prefix; });
      Blocks& stack = stacks.emplace_back();
      for (const Block* block : members) {
        if (stack.empty() || !block->scope.prefix.starts_with(stack.back()->scope.prefix))
          stack.push_back(block);
      }
    }
    return stacks;
  }

  /// Tells stacks of like blocks apart, such as an encoder's and a decoder's, and calls `pair`.
  template <typename Pair>
  static void choose_stacks(const std::array<std::vector<Blocks>, 2>& stacks, const Level& level,
                            const Pair& pair) {
    std::array<std::vector<Option>, 2> options;
    std::array<Options, 2> open;
    for (const std::size_t side : {0, 1}) {
      for (const Blocks& stack : stacks[side]) {
        const Scope& first = stack[0]->scope;
        const std::string_view path = stack[0]->siblings.substr(level.scopes[side]->prefix.size());
        Option& option = options[side].emplace_back(
            Option{path, meaning_of(path), std::nullopt, options[side].size()});
        if (first.keeps_definition_order) option.position = first.layers[0]->position;
      }
      for (const Option& option : options[side]) open[side].push_back(&option);
    }
    // One stack a side is a pair even when one is called an encoder and the other a decoder.
    if (open[0].size() == 1 && open[1].size() == 1) return pair(stacks[0][0], stacks[1][0]);
    for (const Pairing& choice : choose(open[0], open[1], {}))
      pair(stacks[0][choice.source->id], stacks[1][choice.target->id]);
  }

  /// With `uneven`, stacks of different lengths: any of the longer one's blocks could be meant.
  void pair_by_mass(Level& level, bool uneven) {
    std::map<std::int64_t, std::array<Blocks, 2>, std::greater<>> by_elements;
    for (const std::size_t side : {0, 1}) {
      for (const Block& block : level.blocks[side])
        by_elements[block.elements][side].push_back(&block);
    }
    for (const auto& [elements, sides] : by_elements) {
      if (sides[0].empty() || sides[1].empty()) continue;
      std::map<std::size_t, std::array<std::vector<Blocks>, 2>> by_length;
      for (const std::size_t side : {0, 1}) {
        for (Blocks& stack : stacks_of(sides[side], level, &Block::stack))
          by_length[uneven ? 0 : stack.size()][side].push_back(std::move(stack));
      }
      for (const auto& [length, stacks] : by_length) {
        choose_stacks(stacks, level,
                      [&](auto& sources, auto& targets) { pair_stacks(sources, targets, level); });
      }
    }
  }

  /// The open runs of siblings of each side, the longest first.
  using Runs = std::map<std::size_t, std::array<std::vector<Blocks>, 2>, std::greater<>>;
  static Runs runs_of(const Level& level) {
    Runs by_length;
    for (const std::size_t side : {0, 1}) {
      Blocks all;
      for (const Block& block : level.blocks[side]) all.push_back(&block);
      for (Blocks& run : stacks_of(all, level, &Block::siblings)) {
        if (run.size() > 1) by_length[run.size()][side].push_back(std::move(run));
      }
    }
    return by_length;
  }

  /// One decoder may number its levels from the top, and another from the bottom.
  void pair_reversed(Level& level) {
    for (auto& [length, runs] : runs_of(level)) {
      const auto are_equal = [](const Blocks& a, const Blocks& b) {
        return std::ranges::equal(a, b, {}, &Block::elements, &Block::elements);
      };
      if (runs[0].size() * runs[1].size() > most_runs) continue;
      for (const Blocks& sources : runs[0]) {
        const Blocks reversed(sources.rbegin(), sources.rend());
        const auto fits = [&](const Blocks& run) { return are_equal(reversed, run); };
        if (std::ranges::any_of(runs[1], [&](auto& run) { return are_equal(sources, run); }) ||
            std::ranges::count_if(runs[1], fits) != 1 || !level.is_open(*sources[0])) {
          continue;
        }
        const Blocks& targets = *std::ranges::find_if(runs[1], fits);
        if (level.is_open(*targets[0])) pair_stacks(reversed, targets, level);
      }
    }
  }

  /// Runs of equal length whose blocks differ by a few layers.
  void pair_by_count(Level& level) {
    for (const auto& [length, runs] : runs_of(level)) {
      choose_stacks(runs, level, [&](const Blocks& sources, const Blocks& targets) {
        const auto are_alike = [&](const Block* a, const Block* b) {
          return level.is_open(*a) && level.is_open(*b) &&
                 3 * std::min(a->elements, b->elements) >= 2 * std::max(a->elements, b->elements);
        };
        if (std::ranges::equal(sources, targets, are_alike)) pair_stacks(sources, targets, level);
      });
    }
  }

  /// The named parts of a model that have no numbered blocks, where no other has as many elements.
  void pair_branches(Level& level) {
    constexpr std::size_t fewest_matrices = 3;
    std::array<std::map<std::string_view, Block>, 2> branches;
    std::map<std::int64_t, std::array<Blocks, 2>> by_elements;
    for (const std::size_t side : {0, 1}) {
      const Scope& scope = *level.scopes[side];
      for (Layer* layer : scope.layers) {
        if (level.paired.contains(layer)) continue;
        const std::string_view path = layer->path;
        for (std::size_t end = 0; end < path.size() && !is_digit(path[end]); ++end) {
          if (!is_separator(path[end])) continue;
          const std::string_view prefix = path.substr(0, end + 1);
          branches[side]
              .try_emplace(prefix, Block{{{}, prefix, scope.keeps_definition_order}, {}, {}})
              .first->second.add(layer);
        }
      }
      for (const auto& [prefix, branch] : branches[side]) {
        if (branch.matrices >= fewest_matrices &&
            2 * branch.scope.layers.size() < scope.layers.size() &&
            !any_of(meaning_of(prefix).concepts,
                    is::attention | is::feed_forward | is::embedding)) {
          by_elements[branch.elements][side].push_back(&branch);
        }
      }
    }
    for (const auto& [elements, sides] : by_elements) {
      if (sides[0].size() == 1 && sides[1].size() == 1 && level.is_open(*sides[0][0]) &&
          level.is_open(*sides[1][0])) {
        pair_stacks(sides[0], sides[1], level);
      }
    }
  }

  /// Whether what is linked already leads out of the other block.
  static bool lead_apart(const Block& source, const Block& target) {
    return std::ranges::any_of(source.scope.layers, [&](const Layer* layer) {
      const Weight* partner = layer->main().partner;
      return partner != nullptr && !partner->layer->path.starts_with(target.scope.prefix);
    });
  }

  void pair_stacks(const Blocks& sources, const Blocks& targets, Level& level) {
    const std::size_t first = links_.size();
    // Layers that names have linked already show which block is which.
    bool are_aligned = true;
    for (std::size_t i = 0; i < std::min(sources.size(), targets.size()); ++i) {
      if (lead_apart(*sources[i], *targets[i])) continue;
      are_aligned &= !std::ranges::all_of(sources[i]->scope.layers, &Layer::is_free);
      match_blocks(sources[i]->scope, targets[i]->scope, level.depth + 1);
      for (const Block* block : {sources[i], targets[i]})
        level.paired.insert(block->scope.layers.begin(), block->scope.layers.end());
    }
    const std::span<Link> added = std::span(links_).subspan(first);
    if (sources.size() != targets.size() && (!are_aligned || added.empty())) {
      const std::string doubt =
          formatted("the source has {} such blocks and the target {}; these are the first",
                    sources.size(), targets.size());
      for (Link& link : added) link.cast_doubt(Doubt::counterpart, doubt);
      for (const Blocks* stack : {&sources, &targets}) {
        for (const Block* block : *stack)
          level.undecided.insert(block->scope.layers.begin(), block->scope.layers.end());
      }
    }
    for (const Link& link : added) {
      if (link.is_sure()) continue;
      for (const Weight* weight : link.sources) level.undecided.insert(weight->layer);
      for (const Weight* weight : link.targets) level.undecided.insert(weight->layer);
    }
  }

  void match_blocks(const Scope& source, const Scope& target, int depth) {
    const std::pair key(hash_of_scope(source), hash_of_scope(target));
    if (const auto known = solutions_.find(key); known != solutions_.end()) {
      const auto weights_at = [](const Solution::Places& places, const Scope& scope) {
        std::vector<Weight*> weights;
        for (const auto& [layer, leaf] : places)
          weights.push_back(&scope.layers[layer]->weights[static_cast<std::size_t>(leaf)]);
        return weights;
      };
      for (const auto& [sources, targets, transform] : known->second.links)
        add(links_, {weights_at(sources, source), weights_at(targets, target), transform});
      return;
    }
    const std::size_t first = links_.size();
    match(source, target, depth);
    const auto places_of = [](const std::vector<Weight*>& weights, const Scope& scope) {
      Solution::Places places;
      for (const Weight* weight : weights) {
        const auto at =
            std::ranges::lower_bound(scope.layers, weight->layer->position, {}, &Layer::position);
        places.emplace_back(at - scope.layers.begin(), weight->leaf);
      }
      return places;
    };
    Solution& solution = solutions_[key];
    for (const Link& link : std::span(links_).subspan(first)) {
      solution.links.push_back(
          {places_of(link.sources, source), places_of(link.targets, target), link.transform});
    }
  }

  Links& links_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Solution> solutions_;
};

/// Without the names that repeat a tied tensor, which follow the first, and without the layers
/// that only changed in size.
Scope scope_of(const Model& model) {
  Scope scope{model.layers(), "", model.keeps_definition_order()};
  std::erase_if(scope.layers, [&](const Layer* layer) {
    return layer->main().same_name != nullptr ||
           (repeats_a_tie(model.checkpoint(), *layer->main().entry) && !layer->has(Leaf::bias));
  });
  return scope;
}

bool has_free_weights(const Model& model) {
  return std::ranges::any_of(model.layers(), [](const Layer* layer) {
    return std::ranges::any_of(layer->weights, &Weight::is_free);
  });
}

}  // namespace

void link_by_structure(Model& source, Model& target, Links& links) {
  if (has_free_weights(source) && has_free_weights(target))
    Matcher(links).match(scope_of(source), scope_of(target), 0);
}

}  // namespace tensorgraft::matching
