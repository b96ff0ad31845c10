#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

// The two optimisations. Each may leave anything without a partner, and so takes no pair whose
// score is not positive.

namespace tensorgraft::matching {

struct Edge {
  std::size_t source;
  std::size_t target;
  double score = 0;
  /// For a pair of the best solution: how much worse the best solution without it is. Negative for
  /// any other edge.
  double margin = -1;
};

/// Chooses the edges with the highest sum that share no source and no target, and sets their
/// margins. A margin is exact up to `enough`.
void assign(std::span<Edge> edges, double enough);

/// The pairs with the highest sum that keep the order of two sequences.
std::vector<Edge> align(std::size_t sources, std::size_t targets,
                        const std::function<double(std::size_t, std::size_t)>& score);

/// The pairs of keys that are worth a score: all, if there are at most `most`. Otherwise those that
/// end most alike, and those of one rank in lists of one length.
std::vector<Edge> likely_edges(std::span<const std::string_view> sources,
                               std::span<const std::string_view> targets, std::size_t most);

}  // namespace tensorgraft::matching
