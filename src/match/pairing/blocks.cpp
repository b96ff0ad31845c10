#include "match/pairing/blocks.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/names.h"
#include "match/model/numbered.h"

namespace tensorgraft::matching {
namespace {

/// Blocks within blocks go no deeper.
constexpr std::size_t most_depth = 8;
constexpr std::size_t most_run_pairs = 10'000;
/// A pair of blocks scores the layers that it explains, and is sure from this margin on.
constexpr double sure_margin = 0.5;
/// For equal numbers, in blocks with the same names inside.
constexpr double same_number = 1;
/// Another run is a rival if it scores this share of the best.
constexpr double rival_share = 0.96;

/// What blocks that differ only in their prefix have in common.
struct BlockTemplate {
  std::uint64_t hash;
  /// Sorted: the elements of each matrix, which no transpose changes, and a hash of each name.
  std::vector<double> sizes{};
  std::vector<std::uint64_t> names{};
};

struct Block {
  Scope scope;
  /// Hashes of the indices in its prefix.
  std::vector<std::uint64_t> numbers;
  const BlockTemplate* form = nullptr;
};

/// The blocks whose prefixes differ only in their numbers.
struct Run {
  std::vector<const Block*> blocks;
  std::string key{};
  Meaning meaning{};
};

struct Alignment {
  Sides<const Run*> runs;
  /// With their margins.
  std::vector<std::pair<Sides<const Block*>, double>> pairs{};
  double score = 0;
  Sides<std::size_t> lengths{};
};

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

template <typename T>
std::vector<T> shared_items(const std::vector<T>& a, const std::vector<T>& b) {
  std::vector<T> shared;
  std::ranges::set_intersection(a, b, std::back_inserter(shared));
  return shared;
}

struct Likeness {
  /// The layers that the two explain in each other, less those that they do not.
  double score;
  bool has_same_names;
};

Likeness likeness_of(const BlockTemplate& a, const BlockTemplate& b) {
  const auto sum = [](const std::vector<double>& sizes) {
    return std::reduce(sizes.begin(), sizes.end());
  };
  const double shared = sum(shared_items(a.sizes, b.sizes));
  const auto [less, more] = std::minmax({sum(a.sizes), sum(b.sizes)});
  // What is left over may be the same matrices, fused or stacked.
  const double by_size = less == more ? 1 : (shared + less) / 2 / more;
  const auto [fewer, most] = std::minmax({a.names.size(), b.names.size()});
  const double by_name =
      static_cast<double>(shared_items(a.names, b.names).size()) / static_cast<double>(most);
  const double share = std::max(less == more ? 1 : 0.9 * by_size, 0.85 * by_name);
  return {((2 * share) - 1) * static_cast<double>(fewer + most) / 2 * (1 + (by_name / 4)),
          by_name >= 0.3};
}

/// One side's blocks, at every depth.
class BlockTree {
 public:
  explicit BlockTree(const Scope& scope) {
    // Keras calls the first of a series `block`, and the second `block_1`.
    std::unordered_set<std::string_view> series;
    for (const Layer* layer : scope.layers) {
      for (std::size_t at = 0; (at = layer->path.find("_1/", at + 1)) != std::string_view::npos;)
        series.insert(layer->path.substr(0, at));
    }
    for (Layer* layer : scope.layers) add(scope, *layer, series);
    for (Run& run : runs) {
      std::erase_if(run.blocks, [](const Block* block) {
        return std::ranges::count_if(block->scope.layers, &Layer::is_matrix) < 2;
      });
      if (run.blocks.empty()) continue;
      std::ranges::sort(run.blocks, natural_less,
                        [](const Block* one) { return one->scope.prefix; });
      const std::string_view path = run.blocks[0]->scope.prefix.substr(scope.prefix.size());
      run.meaning = meaning_of(std::string(path) + "x");
      std::ranges::remove_copy_if(key_of(path), std::back_inserter(run.key), is_digit);
    }
    std::erase_if(runs, [](const Run& run) { return run.blocks.empty(); });
    for (Block& block : blocks_) block.form = &template_of(block.scope);
  }

  std::vector<Run> runs;

 private:
  void add(const Scope& scope, Layer& layer, const std::unordered_set<std::string_view>& series) {
    const std::string_view path = layer.path;
    std::uint64_t run = 1;
    std::vector<std::uint64_t> numbers;
    for (std::size_t at = scope.prefix.size(), done = at;
         at < path.size() && numbers.size() < most_depth; ++at) {
      std::size_t end = is_digit(path[at]) && (at == done || !is_digit(path[at - 1]))
                            ? end_of_index(path, at)
                            : 0;
      if (path[at] == '/' && series.contains(path.substr(0, at))) end = at + 1;
      if (end == 0) continue;
      const bool has_mark = at > done && path[at - 1] == '_';
      run = mixed(run, hash_of(path.substr(done, at - done - (has_mark ? 1 : 0))));
      numbers.push_back(hash_of(path.substr(at, end - 1 - at)));
      const auto [found, is_new] = by_prefix_.try_emplace(path.substr(0, end));
      if (is_new) {
        found->second =
            &blocks_.emplace_back(Block{{{}, found->first, scope.keeps_definition_order}, numbers});
        const std::size_t number = run_numbers_.try_emplace(run, runs.size()).first->second;
        runs.resize(run_numbers_.size());
        runs[number].blocks.push_back(found->second);
      }
      found->second->scope.layers.push_back(&layer);
      at = (done = end) - 1;
    }
  }

  const BlockTemplate& template_of(const Scope& scope) {
    std::uint64_t hash = 1;
    for (const Layer* layer : scope.layers) {
      hash = mixed(mixed(hash, hash_of(scope.path_of(*layer))), hash_of_form(*layer));
    }
    const auto [found, is_new] = templates_.try_emplace(hash, BlockTemplate{hash});
    BlockTemplate& form = found->second;
    if (!is_new) return form;
    for (const Layer* layer : scope.layers) {
      if (layer->is_essential()) form.names.push_back(hash_of(key_of(scope.path_of(*layer))));
      if (layer->is_matrix())
        form.sizes.push_back(static_cast<double>(layer->main().entry->tensor.elements()));
    }
    std::ranges::sort(form.sizes);
    std::ranges::sort(form.names);
    return form;
  }

  std::deque<Block> blocks_;
  std::unordered_map<std::string_view, Block*> by_prefix_;
  std::unordered_map<std::uint64_t, std::size_t> run_numbers_;
  std::unordered_map<std::uint64_t, BlockTemplate> templates_;
};

class BlockSolver {
 public:
  explicit BlockSolver(const Sides<Scope>& scopes)
      : trees_{BlockTree(scopes[0]), BlockTree(scopes[1])} {
    Sides<std::vector<std::string_view>> keys;
    for (const std::size_t side : {0, 1}) {
      for (const Run& run : trees_[side].runs) keys[side].push_back(run.key);
    }
    for (const Edge& edge : likely_edges(keys[0], keys[1], most_run_pairs))
      alignments_.push_back({{&trees_[0].runs[edge.source], &trees_[1].runs[edge.target]}});
  }

  std::vector<BlockPair> run() {
    for (std::size_t before = -1; before != found_.size();) {
      before = found_.size();
      for (Alignment& alignment : alignments_) {
        if (before == 0 || !is_open(alignment)) align_runs(alignment);
      }
      std::erase_if(alignments_, [](const Alignment& one) { return one.pairs.empty(); });
      std::ranges::stable_sort(alignments_, std::greater(), &Alignment::score);
      take_sure();
    }
    for (const Alignment& alignment : alignments_) {
      const auto [sources, targets] = alignment.lengths;
      const std::string doubt =
          sources == targets
              ? "several runs of blocks have these shapes, and no name tells them apart"
              : formatted("the source has {} such blocks and the target {}; these are the first",
                          sources, targets);
      for (const auto& [blocks, margin] : alignment.pairs) {
        if (is_open(blocks)) take(blocks, doubt);
      }
    }
    return std::move(found_);
  }

 private:
  bool is_open(const Block* block) const {
    return taken_.empty() || std::ranges::none_of(block->scope.layers, [&](const Layer* layer) {
             return taken_.contains(layer);
           });
  }
  bool is_open(const Sides<const Block*>& blocks) const {
    return is_open(blocks[0]) && is_open(blocks[1]);
  }
  bool is_open(const Alignment& alignment) const {
    // Its margins may also have grown, since the rivals of its blocks are taken.
    return std::ranges::all_of(alignment.pairs, [&](const auto& pair) {
      return pair.second >= sure_margin && is_open(pair.first);
    });
  }

  void take(const Sides<const Block*>& blocks, std::string doubt) {
    found_.push_back({{blocks[0]->scope, blocks[1]->scope},
                      {blocks[0]->form->hash, blocks[1]->form->hash},
                      std::move(doubt)});
    for (const Block* block : blocks)
      taken_.insert(block->scope.layers.begin(), block->scope.layers.end());
  }

  void align_runs(Alignment& alignment) {
    const auto [source, target] = alignment.runs;
    const std::size_t depth =
        std::min(source->blocks[0]->numbers.size(), target->blocks[0]->numbers.size());
    Sides<std::vector<const Block*>> blocks;
    Sides<std::vector<std::uint64_t>> numbers;
    for (const std::size_t side : {0, 1}) {
      for (const Block* block : alignment.runs[side]->blocks) {
        if (!is_open(block)) continue;
        blocks[side].push_back(block);
        numbers[side].push_back(
            std::accumulate(block->numbers.end() - static_cast<std::ptrdiff_t>(depth),
                            block->numbers.end(), std::uint64_t{1}, mixed));
      }
      alignment.lengths[side] = blocks[side].size();
    }
    // Equal numbers count unless each side has some that the other lacks.
    Sides<std::vector<std::uint64_t>> sorted = numbers;
    for (auto& side : sorted) std::ranges::sort(side);
    const bool are_kept =
        shared_items(sorted[0], sorted[1]).size() == std::min(sorted[0].size(), sorted[1].size());
    const auto score = [&](std::size_t i, std::size_t j) {
      const auto [known, is_new] =
          likenesses_.try_emplace({blocks[0][i]->form, blocks[1][j]->form});
      if (is_new) known->second = likeness_of(*blocks[0][i]->form, *blocks[1][j]->form);
      const auto [own, has_same_names] = known->second;
      return own > 0 && has_same_names && are_kept && numbers[0][i] == numbers[1][j]
                 ? own + same_number
                 : own;
    };
    const auto total = [](const std::vector<Edge>& edges) {
      return std::transform_reduce(edges.begin(), edges.end(), 0.0, std::plus(),
                                   std::mem_fn(&Edge::score));
    };
    std::vector<Edge> edges = align(blocks[0].size(), blocks[1].size(), score);
    // One decoder may number its levels from the top, and another from the bottom.
    std::vector<Edge> reversed;
    for (std::size_t i = 0, count = blocks[0].size(); i < count && count == blocks[1].size(); ++i)
      reversed.push_back({i, count - 1 - i, score(i, count - 1 - i), sure_margin});
    if (total(reversed) * rival_share > total(edges) &&
        std::ranges::min(reversed, {}, &Edge::score).score > 0)
      edges = reversed;
    const double words =
        source->key == target->key ? 8 : odds_of_words(source->meaning, target->meaning);
    // Of two depths that explain as much, the deeper says more.
    const auto levels =
        static_cast<double>(source->blocks[0]->numbers.size() + target->blocks[0]->numbers.size());
    alignment.score = total(edges) * (1 + (std::clamp(words, -6.0, 8.0) / 12) + (levels / 1000));
    alignment.pairs.clear();
    for (const Edge& edge : edges)
      alignment.pairs.push_back({{blocks[0][edge.source], blocks[1][edge.target]}, edge.margin});
  }

  /// For each layer: the pairs of blocks that hold it, each with its alignment.
  using Claims =
      std::unordered_map<const Layer*,
                         std::vector<std::pair<const Alignment*, const Sides<const Block*>*>>>;

  Claims claims_on_layers() const {
    Claims claims;
    // A single alignment has no rival.
    if (alignments_.size() < 2) return claims;
    for (const Alignment& alignment : alignments_) {
      for (const auto& [blocks, margin] : alignment.pairs) {
        for (const Block* block : blocks) {
          for (const Layer* layer : block->scope.layers)
            claims[layer].emplace_back(&alignment, &blocks);
        }
      }
    }
    return claims;
  }

  /// Whether an alignment that is about as good as `score` gives one of the two blocks another
  /// counterpart.
  static bool has_rival(const Sides<const Block*>& blocks, double score, const Claims& claims) {
    if (claims.empty()) return false;
    const auto overlap = [](const Block* a, const Block* b) {
      return a->scope.prefix.starts_with(b->scope.prefix) ||
             b->scope.prefix.starts_with(a->scope.prefix);
    };
    for (const Block* block : blocks) {
      for (const Layer* layer : block->scope.layers) {
        for (const auto& [rival, others] : claims.at(layer)) {
          if (rival->score >= rival_share * score &&
              overlap(blocks[0], (*others)[0]) != overlap(blocks[1], (*others)[1]))
            return true;
        }
      }
    }
    return false;
  }

  /// Takes the pairs that have a margin within their alignment, and no rival.
  void take_sure() {
    const Claims claims = claims_on_layers();
    for (const Alignment& alignment : alignments_) {
      if (!std::ranges::all_of(alignment.pairs,
                               [&](const auto& pair) { return is_open(pair.first); }))
        continue;
      for (const auto& [blocks, margin] : alignment.pairs) {
        if (margin >= sure_margin && !has_rival(blocks, alignment.score, claims)) take(blocks, "");
      }
    }
  }

  Sides<BlockTree> trees_;
  std::vector<Alignment> alignments_;
  std::map<Sides<const BlockTemplate*>, Likeness> likenesses_;
  std::unordered_set<const Layer*> taken_;
  std::vector<BlockPair> found_;
};

}  // namespace

std::vector<BlockPair> pair_blocks(const Sides<Scope>& scopes) { return BlockSolver(scopes).run(); }

}  // namespace tensorgraft::matching
