#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "match/pairing/clues.h"

namespace tensorgraft::matching {

/// A unit of the source and one of the target that may be the same layer.
struct Candidate {
  enum Clue : std::uint8_t { shapes, name, words, rank, neighbours, precedent };
  static constexpr std::size_t clues = precedent + 1;

  std::size_t source;
  std::size_t target;
  /// By Clue.
  std::array<double, clues> odds{};
  /// A hash of the shape in which the two fit as they are usually stored, or 0.
  std::uint64_t signature = 0;
  /// For two of other sizes: the first size that differs.
  std::optional<std::pair<std::int64_t, std::int64_t>> change{};
};

/// Judges two units by themselves: by their shapes and their names, and not by the other pairs.
class CandidateScorer {
 public:
  /// `units` must outlive the scorer.
  CandidateScorer(const Units& units, bool is_in_block)
      : units_(units), is_in_block_(is_in_block), rarity_(rarity_of_words(units)) {}

  const std::optional<Fit>& fit_of(std::size_t i, std::size_t j) {
    return fits_.of(units_[0][i].part, units_[1][j].part);
  }

  /// The source's unit `i` and the target's unit `j`. Empty when they cannot be one layer.
  std::optional<Candidate> score(std::size_t i, std::size_t j, double odds_of_name);

  /// The pair for the weights of a candidate that are still free. Its best clue is its evidence.
  Pair pair_of(const Candidate& candidate, std::string_view doubt, bool is_runner_up) const;

 private:
  const Units& units_;
  bool is_in_block_;
  std::unordered_map<std::string_view, double> rarity_;
  Fits fits_;
};

}  // namespace tensorgraft::matching
