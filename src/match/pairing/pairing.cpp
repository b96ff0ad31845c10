#include "match/pairing/pairing.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/text.h"
#include "match/pairing/layers.h"

namespace tensorgraft::matching {
namespace {

std::string_view root_of(const Scope& model) {
  const std::string_view path =
      model.layers.empty() ? "" : model.layers[model.layers.size() / 2]->path;
  std::string_view root;
  for (std::size_t end = 0; end < path.size() && !is_digit(path[end]); ++end) {
    if (!is_separator(path[end])) continue;
    const std::string_view prefix = path.substr(0, end + 1);
    const std::size_t inside = std::ranges::count_if(
        model.layers, [&](const Layer* layer) { return layer->path.starts_with(prefix); });
    if (5 * inside < 4 * model.layers.size() || meaning_of(prefix).concepts != 0) break;
    root = prefix;
  }
  return root;
}

/// Works down the two trees: aligns the blocks, solves each pair of them, and assigns the rest.
class Descent {
 public:
  explicit Descent(Precedents& precedents) : precedents_(precedents) {}

  void solve(const Sides<Scope>& scopes) {
    const std::vector<BlockPair> blocks = pair_blocks(scopes);
    std::unordered_set<const Layer*> undecided;
    for (const BlockPair& block : blocks) {
      const std::size_t first = pairs.size();
      solve_once(block);
      for (Pair& pair : std::span(pairs).subspan(first)) {
        if (!block.doubt.empty()) pair.cast_doubt(block.doubt);
        if (pair.is_sure()) continue;
        undecided.insert(pair.source.layers.begin(), pair.source.layers.end());
        undecided.insert(pair.target.layers.begin(), pair.target.layers.end());
      }
    }
    // A layer that found nothing in its block may lie outside it on the other side.
    Sides<Scope> rest = scopes;
    for (Scope& scope : rest) {
      std::erase_if(scope.layers, [&](const Layer* layer) {
        return std::ranges::none_of(layer->weights, &Weight::is_free) || undecided.contains(layer);
      });
    }
    pair_layers(rest, blocks, precedents_, pairs);
  }

  Pairs pairs;

 private:
  struct Solution {
    Sides<Scope> scopes;
    Pairs pairs;
  };

  /// Repeated blocks take the pairs of their first, layer for layer.
  void solve_once(const BlockPair& block) {
    const auto known = solutions_.find(block.templates);
    if (known == solutions_.end()) {
      const auto first = std::ssize(pairs);
      solve(block.scopes);
      solutions_[block.templates] = {block.scopes, {pairs.begin() + first, pairs.end()}};
      return;
    }
    for (Pair pair : known->second.pairs) {
      for (const std::size_t side : {0, 1}) {
        const std::vector<Layer*>& solved = known->second.scopes[side].layers;
        for (Layer*& layer : (side == 0 ? pair.source : pair.target).layers) {
          const auto at = std::ranges::lower_bound(solved, layer->position, {}, &Layer::position);
          layer = block.scopes[side].layers[at - solved.begin()];
        }
      }
      if (pair.is_sure()) pair.mark_taken(true);
      pairs.push_back(std::move(pair));
    }
  }

  Precedents& precedents_;
  std::map<Sides<std::uint64_t>, Solution> solutions_;
};

}  // namespace

Pairs pair_models(Sides<Scope> models) {
  for (Scope& model : models) model.root = root_of(model);
  Precedents precedents;
  const auto descend = [&] {
    Descent descent(precedents);
    descent.solve(models);
    for (const Pair& pair : descent.pairs) pair.mark_taken(false);
    return std::move(descent.pairs);
  };
  Pairs pairs = descend();
  // A later block may have settled what an earlier one left open.
  const bool is_settled = precedents.paths.empty() || std::ranges::all_of(pairs, &Pair::is_sure);
  return is_settled ? std::move(pairs) : descend();
}

}  // namespace tensorgraft::matching
