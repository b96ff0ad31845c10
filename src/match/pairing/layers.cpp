#include "match/pairing/layers.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "match/model/numbered.h"
#include "match/pairing/candidate.h"
#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

/// Beyond this many pairs of one size, or all pairs of a scope, only the likely ones are scored.
constexpr std::size_t most_edges = 60'000;
constexpr std::size_t many_names = 2'000;
constexpr std::size_t most_candidates = 3;
constexpr int most_rounds = 64;

std::uint64_t hash_of_meaning(const Meaning& meaning) {
  std::uint64_t hash = mixed(1, meaning.concepts);
  for (const std::string& word : meaning.words) hash = mixed(hash, hash_of(word));
  return hash;
}

class LayerSolver {
 public:
  LayerSolver(const Sides<Scope>& scopes, std::span<const BlockPair> blocks, Precedents& precedents,
              Pairs& pairs)
      : scopes_(scopes),
        is_in_block_(!scopes[0].prefix.empty()),
        runs_(
            mixed(hash_without_numbers(scopes[0].prefix), hash_without_numbers(scopes[1].prefix))),
        units_{units_of(scopes[0], scopes[1]), units_of(scopes[1], scopes[0])},
        scorer_(units_, is_in_block_),
        precedents_(precedents),
        pairs_(pairs) {
    for (const auto& [sides, hashes, doubt] : blocks) {
      if (!doubt.empty()) continue;
      blocks_.push_back({sides[0].prefix.substr(scopes[0].prefix.size()),
                         sides[1].prefix.substr(scopes[1].prefix.size())});
      block_sizes_.push_back(sides[0].layers.size());
    }
  }

  void run() {
    std::vector<Edge> edges = same_names(units_, blocks_);
    if (edges.size() > many_names) take_unrivalled(edges);
    neighbours_ = std::make_unique<Neighbours>(units_);
    for (std::size_t i = 0; i < blocks_.size(); ++i)
      neighbours_->add_blocks(blocks_[i], block_sizes_[i]);
    std::ranges::copy(edges_by([](const Unit& unit) { return unit.elements; }),
                      std::back_inserter(edges));
    std::unordered_set<std::size_t> seen;
    for (const auto& [source, target, score, margin] : edges) {
      if (units_[1][target].is_free() && seen.insert((source * units_[1].size()) + target).second)
        propose(source, target, score);
    }
    settle();
    completeness_ = odds::nothing_left_over.back();
    solve();
    completeness_ = odds::nothing_left_over.at(complete_sides());
    settle();
    // A layer may have changed its size and its name at once.
    const auto kind_of = [](const Unit& unit) { return long_axes(unit.part.first().shape()); };
    for (const Edge& edge : edges_by(kind_of)) {
      if (units_[0][edge.source].elements != units_[1][edge.target].elements)
        propose(edge.source, edge.target, 0);
    }
    settle();
    add_undecided();
  }

 private:
  /// Among very many layers, those that fit and have one name go without the other clues.
  void take_unrivalled(std::span<Edge> named) {
    assign(named, odds::same_name);
    for (const Edge& edge : named) {
      Candidate candidate{edge.source, edge.target};
      candidate.odds[Candidate::name] = edge.score;
      if (edge.margin >= odds::sure && scorer_.fit_of(edge.source, edge.target)) take(candidate);
    }
  }

  /// The likely pairs of free units that have one class.
  template <typename ClassOf>
  std::vector<Edge> edges_by(const ClassOf& class_of) const {
    std::map<std::int64_t, Sides<std::vector<std::size_t>>> classes;
    for (const std::size_t side : {0, 1}) {
      for (std::size_t i = 0; i < units_[side].size(); ++i) {
        if (units_[side][i].is_free()) classes[class_of(units_[side][i])][side].push_back(i);
      }
    }
    std::vector<Edge> edges;
    for (const auto& [size, members] : classes) {
      Sides<std::vector<std::string_view>> keys;
      for (const std::size_t side : {0, 1}) {
        for (const std::size_t i : members[side]) keys[side].push_back(units_[side][i].key);
      }
      for (const Edge& edge :
           likely_edges(keys[0], keys[1], edges.size() < most_edges ? most_edges : 16))
        edges.push_back({members[0][edge.source], members[1][edge.target]});
    }
    return edges;
  }

  void propose(std::size_t i, std::size_t j, double odds_of_name) {
    if (const auto candidate = scorer_.score(i, j, odds_of_name)) candidates_.push_back(*candidate);
  }

  /// A change of size counts against a pair only until a sure pair has shown the same change.
  /// Outside blocks a new head may have any size, so there it takes a name or a vocabulary.
  double odds_of_change(const Candidate& candidate) const {
    const Layer& from = units_[0][candidate.source].layer();
    const Layer& to = units_[1][candidate.target].layer();
    if (!candidate.change || (precedents_.sizes.contains(*candidate.change) &&
                              (is_in_block_ || (from.is_output_layer() && to.is_output_layer()))))
      return 0;
    if (from.is_token_table() && to.is_token_table() &&
        from.main().shape()[1] == to.main().shape()[1])
      return odds::other_vocabulary;
    return is_in_block_ || candidate.odds[Candidate::name] > 0 ? odds::other_size
                                                               : 10 * odds::contradiction;
  }

  /// Layers have ranks among all of their shape, among those of one part of the model, and among
  /// those whose names mean the same. The best of these counts.
  void score_order() {
    const auto shape_of = [](const Unit& unit) { return unit.elements; };
    const bool are_in_step =
        units_[0].size() >= 6 && std::ranges::equal(units_[0], units_[1], {}, shape_of, shape_of);
    for (Candidate& candidate : candidates_) candidate.odds[Candidate::rank] = 0;
    std::set<std::pair<const Candidate*, std::size_t>> seen;
    for (const int level : {0, 1, 2}) {
      const auto kind_of = [&](const Unit& unit) {
        if (level == 2) return hash_of_meaning(unit.meaning);
        return level == 0 ? 0 : unit.meaning.concepts & (is::head | is::pooler | is::embedding);
      };
      std::unordered_map<std::uint64_t, std::vector<Candidate*>> groups;
      for (Candidate& candidate : candidates_) {
        const std::uint64_t kind = kind_of(units_[0][candidate.source]);
        if (candidate.signature != 0 && kind == kind_of(units_[1][candidate.target]))
          groups[mixed(candidate.signature, kind)].push_back(&candidate);
      }
      for (const auto& [key, members] : groups) {
        if (!seen.emplace(members[0], members.size()).second) continue;
        std::vector<Edge> edges;
        for (const Candidate* member : members) edges.push_back({member->source, member->target});
        score_ranks(scopes_, units_, edges, are_in_step);
        for (std::size_t i = 0; i < edges.size(); ++i)
          members[i]->odds[Candidate::rank] =
              std::max(members[i]->odds[Candidate::rank], edges[i].score);
      }
    }
  }

  /// Scores the candidates that are still free, and finds the best solution.
  void solve() {
    std::erase_if(candidates_, [&](const Candidate& one) {
      return !units_[0][one.source].is_free() || !units_[1][one.target].is_free();
    });
    score_order();
    edges_.clear();
    for (Candidate& one : candidates_) {
      one.odds[Candidate::neighbours] = neighbours_->odds_of(one.source, one.target);
      const auto known = precedents_.paths.find({runs_, units_[0][one.source].path});
      const bool has_precedent = is_in_block_ && known != precedents_.paths.end() &&
                                 known->second == std::set{units_[1][one.target].path};
      one.odds[Candidate::precedent] = has_precedent ? odds::precedent : 0;
      edges_.push_back(
          {one.source, one.target,
           std::accumulate(one.odds.begin(), one.odds.end(), completeness_ + odds_of_change(one))});
    }
    assign(edges_, 2 * odds::sure);
    // A layer may be in the solution both alone and as a part of a fused unit or a stack.
    std::unordered_map<const Weight*, std::vector<const Edge*>> users;
    for (Edge& edge : edges_) {
      if (edge.margin >= 0)
        for_each_weight(edge, [&](const Weight& one) { users[&one].push_back(&edge); });
    }
    for (Edge& edge : edges_) {
      if (edge.margin < 0) continue;
      for_each_weight(edge, [&](const Weight& one) {
        for (const Edge* rival : users.at(&one)) {
          if (rival != &edge)
            edge.margin = std::min(edge.margin, std::max(edge.score - rival->score, 0.0));
        }
      });
    }
  }

  template <typename Visit>
  void for_each_weight(const Edge& edge, const Visit& visit) const {
    for (const Part* part : {&units_[0][edge.source].part, &units_[1][edge.target].part}) {
      for (const Layer* layer : part->layers) visit(layer->at(part->leaf));
    }
  }

  void settle() {
    for (int round = 0; round < most_rounds; ++round) {
      solve();
      // The surest go first, since they may change the scores of the others.
      double widest = 0;
      for (const Edge& edge : edges_) widest = std::max(widest, edge.margin);
      if (widest < odds::sure) return;
      for (std::size_t i = 0; i < edges_.size(); ++i) {
        if (edges_[i].margin >= std::clamp(widest, odds::sure, 2 * odds::sure) - 1e-9)
          take(candidates_[i]);
      }
    }
    solve();
  }

  /// In how many of the scopes the best solution gives each layer a counterpart.
  std::size_t complete_sides() const {
    std::unordered_set<const Layer*> assigned;
    for (const Edge& edge : edges_) {
      if (edge.margin >= 0)
        for_each_weight(edge, [&](const Weight& one) { assigned.insert(one.layer); });
    }
    return std::ranges::count_if(scopes_, [&](const Scope& scope) {
      return std::ranges::all_of(scope.layers, [&](const Layer* layer) {
        return !layer->is_free() || !layer->is_essential() || assigned.contains(layer);
      });
    });
  }

  void take(const Candidate& candidate) {
    const Unit& source = units_[0][candidate.source];
    const Unit& target = units_[1][candidate.target];
    Pair pair = scorer_.pair_of(candidate, "", false);
    if (!source.is_free() || !target.is_free() || pair.verdict->leaves.empty()) return;
    pairs_.emplace_back(std::move(pair)).mark_taken(true);
    if (neighbours_) neighbours_->add_pair(candidate.source, candidate.target);
    if (is_in_block_) precedents_.paths[{runs_, source.path}].insert(target.path);
    if (candidate.change && (is_in_block_ || source.layer().is_token_table()))
      precedents_.sizes.insert(*candidate.change);
  }

  /// Each target that stays open gets its best few sources as candidates.
  void add_undecided() {
    std::map<std::size_t, std::vector<std::size_t>> by_target;
    std::unordered_map<std::size_t, std::size_t> uses;
    for (std::size_t i = 0; i < edges_.size(); ++i) {
      if (edges_[i].score <= 0 || candidates_[i].change) continue;
      by_target[edges_[i].target].push_back(i);
      ++uses[edges_[i].source];
    }
    for (auto& [target, own] : by_target) {
      std::ranges::stable_sort(own, std::greater(), [&](std::size_t i) {
        return std::pair(edges_[i].margin >= 0, edges_[i].score);
      });
      const bool has_rivals = own.size() > 1 || uses[edges_[own[0]].source] > 1;
      for (const std::size_t i : std::span(own).first(std::min(own.size(), most_candidates))) {
        if (edges_[i].score < edges_[own[0]].score - odds::sure) break;
        pairs_.push_back(scorer_.pair_of(
            candidates_[i],
            has_rivals
                ? "several layers have this shape, and neither names nor order tell them apart"
                : "only the shape speaks for it, and other layers beside it have no counterpart",
            edges_[i].margin < 0));
      }
    }
  }

  const Sides<Scope>& scopes_;
  bool is_in_block_;
  std::uint64_t runs_;
  Units units_;
  CandidateScorer scorer_;
  /// The paths of the blocks that are paired within the scopes, and how many layers each has.
  std::vector<Sides<std::string_view>> blocks_;
  std::vector<std::size_t> block_sizes_;
  std::unique_ptr<Neighbours> neighbours_;
  Precedents& precedents_;
  Pairs& pairs_;

  double completeness_ = 0;
  std::vector<Candidate> candidates_;
  /// One for each candidate, as last solved.
  std::vector<Edge> edges_;
};

}  // namespace

void pair_layers(const Sides<Scope>& scopes, std::span<const BlockPair> blocks,
                 Precedents& precedents, Pairs& pairs) {
  if (!scopes[0].layers.empty() && !scopes[1].layers.empty())
    LayerSolver(scopes, blocks, precedents, pairs).run();
}

}  // namespace tensorgraft::matching
