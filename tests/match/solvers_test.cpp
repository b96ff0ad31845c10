#include "match/pairing/solvers.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace tensorgraft::matching {
namespace {

using Scores = std::vector<std::vector<double>>;

Scores random_scores(std::mt19937& random) {
  Scores scores(1 + (random() % 5), std::vector<double>(1 + (random() % 5)));
  for (std::vector<double>& row : scores) {
    for (double& score : row) score = static_cast<double>(random() % 9) - 2;
  }
  return scores;
}

/// Tries every solution for the rows from `row` on. `taken` has a bit for each column in use.
double best_sum(const Scores& scores, bool keeps_order, std::size_t row = 0, unsigned taken = 0) {
  if (row == scores.size()) return 0;
  double best = best_sum(scores, keeps_order, row + 1, taken);
  for (std::size_t column = 0; column < scores[row].size(); ++column) {
    if ((keeps_order ? taken >> column : (taken >> column) & 1U) != 0) continue;
    best = std::max(
        best, scores[row][column] + best_sum(scores, keeps_order, row + 1, taken | (1U << column)));
  }
  return best;
}

void expect_best_with_margins(const Scores& scores, const std::vector<Edge>& edges,
                              bool keeps_order) {
  const double best = best_sum(scores, keeps_order);
  double sum = 0;
  for (const Edge& edge : edges) {
    if (edge.margin < 0) continue;
    sum += edge.score;
    Scores without = scores;
    without[edge.source][edge.target] = 0;
    EXPECT_EQ(edge.margin, best - best_sum(without, keeps_order));
  }
  EXPECT_EQ(sum, best);
}

TEST(Solvers, AssignmentAgreesWithTryingEverySolution) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const Scores scores = random_scores(random);
    std::vector<Edge> edges;
    for (std::size_t i = 0; i < scores.size(); ++i) {
      for (std::size_t j = 0; j < scores[i].size(); ++j) edges.push_back({i, j, scores[i][j]});
    }
    assign(edges, 100);
    expect_best_with_margins(scores, edges, false);
  }
}

TEST(Solvers, AlignmentAgreesWithTryingEverySolution) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const Scores scores = random_scores(random);
    const auto score = [&](std::size_t i, std::size_t j) { return scores[i][j]; };
    expect_best_with_margins(scores, align(scores.size(), scores[0].size(), score), true);
  }
}

}  // namespace
}  // namespace tensorgraft::matching
