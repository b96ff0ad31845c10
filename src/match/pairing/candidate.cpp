#include "match/pairing/candidate.h"

#include <algorithm>
#include <memory>

#include "base/text.h"
#include "match/model/numbered.h"
#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

constexpr std::array<std::string_view, Candidate::clues> evidence_of_clues{
    "the only ones of this shape left", "the same names, apart from scopes, wrappers and spelling",
    "names that mean the same",         "as many of this shape, in the order in which they run",
    "the layers beside them",           "as in the blocks where shapes tell them apart",
};

}  // namespace

std::optional<Candidate> CandidateScorer::score(std::size_t i, std::size_t j, double odds_of_name) {
  const Unit& source = units_[0][i];
  const Unit& target = units_[1][j];
  const auto has_rest = [](const Unit& unit) {
    return unit.layer().main().shape().size() > 1 && unit.part.leaf != unit.layer().main().leaf;
  };
  if ((!source.is_single() && !target.is_single()) ||
      (odds_of_name == 0 && (source.layer().is_alias || target.layer().is_alias)) ||
      (has_rest(source) && has_rest(target) && (odds_of_name == 0 || source.is_attached())))
    return std::nullopt;
  const std::optional<Fit>& found = fit_of(i, j);
  Candidate candidate{i, j};
  if (!found) {
    const Shape from = signature_of(source.part.first());
    const Shape to = signature_of(target.part.first());
    const auto [old_size, new_size] = std::ranges::mismatch(from, to);
    const bool is_near = from.size() == to.size() && old_size != from.end() &&
                         std::equal(old_size + 1, from.end(), new_size + 1);
    if (!source.is_single() || !target.is_single() || source.part.leaf != target.part.leaf ||
        (!is_near && odds_of_name == 0))
      return std::nullopt;
    candidate.change = is_near ? std::pair(*old_size, *new_size) : std::pair(0L, 0L);
  } else if (!found->is_unusual) {
    candidate.signature = mixed(source.layer().has(Leaf::mean) ? 1 : 2,
                                (2 * static_cast<int>(target.part.leaf)) +
                                    (source.layer().is_bare && target.layer().is_bare ? 1 : 0));
    for (const std::int64_t size : found->signature)
      candidate.signature = mixed(candidate.signature, size);
  }
  candidate.odds[Candidate::shapes] =
      odds_of_shapes(source, target, found ? &*found : nullptr, is_in_block_);
  candidate.odds[Candidate::name] = odds_of_name;
  double& by_words = candidate.odds[Candidate::words];
  by_words = odds_of_words(source.meaning, target.meaning, rarity_);
  const std::string_view own = leaf_of(source.path);
  if (own == leaf_of(target.path) && std::ranges::none_of(own, is_digit))
    by_words += odds::same_last_segment;
  if (odds_of_name > 0) by_words = std::max(by_words, 0.0);
  const bool is_named = odds_of_name > 0 || by_words >= odds::shared_word ||
                        (source.layer().is_token_table() && target.layer().is_token_table());
  if (by_words > odds::contradiction / 2 && (found || is_named || !is_in_block_)) return candidate;
  return std::nullopt;
}

Pair CandidateScorer::pair_of(const Candidate& candidate, std::string_view doubt,
                              bool is_runner_up) const {
  const Unit& source = units_[0][candidate.source];
  const Unit& target = units_[1][candidate.target];
  const auto& odds = candidate.odds;
  const auto* best = std::max_element(odds.begin() + 1, odds.end());
  const Concepts lone = source.meaning.concepts ^ target.meaning.concepts;
  Verdict verdict{
      .evidence = std::string(evidence_of_clues[*best < 1 ? 0 : best - odds.begin()]),
      .doubt = std::string(doubt),
      .is_runner_up = is_runner_up,
      .is_in_block = is_in_block_,
      .has_same_name = odds[Candidate::name] > 0,
      .rests_on_names = is_in_block_ || odds[Candidate::name] + odds[Candidate::words] >= 1,
      .has_assumed_role =
          odds[Candidate::name] == 0 && (source.has_assumed_role != target.has_assumed_role ||
                                         (any_of(lone, is::qkv) && source.is_single() &&
                                          target.is_single() && odds[Candidate::rank] > 0)),
      .is_resized = candidate.change.has_value()};
  if (is_in_block_ && !verdict.has_same_name)
    verdict.evidence.insert(0, "blocks of like size, in order; ");
  const auto is_free_in = [](const Unit& unit, Leaf leaf) {
    return std::ranges::all_of(unit.part.layers,
                               [&](const Layer* one) { return one->at(leaf).is_free(); });
  };
  const bool is_lone =
      source.is_attached() || target.is_attached() ||
      (source.part.leaf != target.part.leaf && (source.layer().is_bare || target.layer().is_bare));
  if (is_lone) verdict.leaves.emplace_back(source.part.leaf, target.part.leaf);
  for (const Leaf leaf : leaves) {
    if (!is_lone && is_free_in(source, leaf) && is_free_in(target, leaf))
      verdict.leaves.emplace_back(leaf, leaf);
  }
  Pair pair{source.part, target.part, std::make_shared<const Verdict>(std::move(verdict))};
  // A fused layer names its parts in their order, as `up_gate_proj` does.
  const Unit& fused = source.is_single() ? source : target;
  Part& parts = source.is_single() ? pair.target : pair.source;
  if (parts.width() == 2 && leaf_of(fused.path).starts_with("up_gate")) {
    for (std::size_t i = 0; i < parts.layers.size(); i += 2)
      std::swap(parts.layers[i], parts.layers[i + 1]);
  }
  return pair;
}

}  // namespace tensorgraft::matching
