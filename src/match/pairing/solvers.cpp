#include "match/pairing/solvers.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <string_view>

#include "base/names.h"

namespace tensorgraft::matching {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// A connected problem with more sources or targets than this stays undecided.
constexpr std::size_t largest_assignment = 400;
/// Long sequences are aligned within a band of about this many cells.
constexpr std::size_t most_cells = 250'000;

using Matrix = std::vector<std::vector<double>>;

/// The Hungarian method, for a square matrix. Returns the row of each column.
std::vector<std::size_t> best_rows(const Matrix& gain) {
  const std::size_t size = gain.size();
  std::vector<double> row_price(size);
  // The last column is where each new row starts.
  std::vector<double> column_price(size + 1);
  std::vector<std::size_t> row_of(size + 1, size);
  for (std::size_t added = 0; added < size; ++added) {
    std::vector<double> slack(size + 1, infinity);
    std::vector<std::size_t> came_from(size + 1);
    std::vector<bool> is_reached(size + 1);
    std::size_t column = size;
    for (row_of[size] = added; row_of[column] != size;) {
      is_reached[column] = true;
      const std::size_t row = row_of[column];
      std::size_t nearest = size;
      for (std::size_t other = 0; other < size; ++other) {
        if (is_reached[other]) continue;
        const double cost = -gain[row][other] - row_price[row] - column_price[other];
        if (cost < slack[other]) std::tie(slack[other], came_from[other]) = std::pair(cost, column);
        if (nearest == size || slack[other] < slack[nearest]) nearest = other;
      }
      const double step = slack[nearest];
      for (std::size_t other = 0; other <= size; ++other) {
        if (is_reached[other]) row_price[row_of[other]] += step;
        (is_reached[other] ? column_price : slack)[other] -= step;
      }
      column = nearest;
    }
    for (; column != size; column = came_from[column]) row_of[column] = row_of[came_from[column]];
  }
  return row_of;
}

void assign_connected(const std::vector<Edge*>& edges) {
  std::map<std::size_t, std::size_t> rows;
  std::map<std::size_t, std::size_t> columns;
  for (const Edge* edge : edges) {
    rows.try_emplace(edge->source, rows.size());
    columns.try_emplace(edge->target, columns.size());
  }
  const std::size_t size = std::max(rows.size(), columns.size());
  if (size > largest_assignment) return;
  Matrix gain(size, std::vector<double>(size));
  for (const Edge* edge : edges) gain[rows[edge->source]][columns[edge->target]] = edge->score;
  const std::vector<std::size_t> row_of = best_rows(gain);

  // What is lost if the row of one column takes another. Any other solution is made of cycles of
  // such moves, and Floyd and Warshall's method finds the cheapest through each column.
  Matrix loss = gain;
  for (std::size_t a = 0; a < size; ++a) {
    for (std::size_t b = 0; b < size; ++b)
      loss[a][b] = a == b ? infinity : gain[row_of[a]][a] - gain[row_of[a]][b];
  }
  for (std::size_t via = 0; via < size; ++via) {
    for (std::vector<double>& from : loss) {
      const double lead = from[via];
      for (std::size_t b = 0; b < size; ++b) from[b] = std::min(from[b], lead + loss[via][b]);
    }
  }
  for (Edge* edge : edges) {
    const std::size_t column = columns[edge->target];
    if (row_of[column] == rows[edge->source])
      edge->margin = std::clamp(loss[column][column], 0.0, edge->score);
  }
}

}  // namespace

void assign(std::span<Edge> edges, double enough) {
  std::size_t nodes = 0;
  for (const Edge& edge : edges) nodes = std::max({nodes, edge.source + 1, edge.target + 1});
  // The targets follow the sources.
  std::vector<double> best(2 * nodes);
  for (Edge& edge : edges) {
    edge.margin = -1;
    for (const std::size_t node : {edge.source, nodes + edge.target})
      best[node] = std::max(best[node], edge.score);
  }
  std::vector<std::size_t> parent(2 * nodes);
  std::iota(parent.begin(), parent.end(), 0);
  const auto root_of = [&](std::size_t node) {
    while (parent[node] != node) node = parent[node] = parent[parent[node]];
    return node;
  };
  // An edge that both of its ends far outscore would only tie small problems together.
  std::vector<Edge*> kept;
  for (Edge& edge : edges) {
    if (edge.score <=
        std::max(std::min(best[edge.source], best[nodes + edge.target]) - enough, 0.0))
      continue;
    kept.push_back(&edge);
    parent[root_of(edge.source)] = root_of(nodes + edge.target);
  }
  std::vector<std::vector<Edge*>> problems(2 * nodes);
  for (Edge* edge : kept) problems[root_of(edge->source)].push_back(edge);
  for (const std::vector<Edge*>& problem : problems) {
    if (problem.size() == 1) problem[0]->margin = problem[0]->score;
    if (problem.size() > 1) assign_connected(problem);
  }
}

std::vector<Edge> align(std::size_t sources, std::size_t targets,
                        const std::function<double(std::size_t, std::size_t)>& score) {
  const std::size_t reach = std::min(std::max(sources, targets),
                                     std::max<std::size_t>(most_cells / 2 / (sources + 1), 8));
  const auto first = [&](std::size_t i) { return std::max(i, reach) - reach; };
  const auto end = [&](std::size_t i) { return std::min(i + reach + 1, targets); };
  struct Cell {
    double score = 0;
    /// The best sums up to this pair, and from it on, with or without it.
    double head = 0;
    double tail = 0;
  };
  std::vector<std::vector<Cell>> band(sources);
  // An index of -1 wraps around, and so lies outside as well.
  const auto at = [&](std::size_t i, std::size_t j) {
    return i < sources && j >= first(i) && j < end(i) ? band[i][j - first(i)] : Cell();
  };
  for (std::size_t i = 0; i < sources; ++i) {
    for (std::size_t j = first(i); j < end(i); ++j) {
      const double own = score(i, j);
      band[i].push_back({own, std::max({at(i - 1, j).head, j > first(i) ? band[i].back().head : 0,
                                        at(i - 1, j - 1).head + own})});
    }
  }
  for (std::size_t i = sources; i-- > 0;) {
    for (std::size_t j = end(i); j-- > first(i);) {
      band[i][j - first(i)].tail =
          std::max({at(i + 1, j).tail, at(i, j + 1).tail, at(i + 1, j + 1).tail + at(i, j).score});
    }
  }
  std::vector<Edge> pairs;
  for (std::size_t i = 0, j = 0; i < sources && j < targets;) {
    const Cell here = at(i, j);
    if (here.score > 0 && here.tail == at(i + 1, j + 1).tail + here.score) {
      pairs.push_back({i++, j++, here.score});
    } else {
      ++(here.tail == at(i, j + 1).tail ? j : i);
    }
  }
  for (Edge& pair : pairs) {
    const std::size_t i = pair.source;
    const auto with = [&](std::size_t j) {
      return at(i - 1, j - 1).head + at(i, j).score + at(i + 1, j + 1).tail;
    };
    double rival = 0;
    for (std::size_t j = first(i); j < end(i); ++j) {
      rival = std::max({rival, j == pair.target ? 0 : with(j),
                        at(i - 1, j - 1).head + at(i + 1, j).tail,
                        at(i - 1, j).head + at(i + 1, j + 1).tail});
    }
    pair.margin = std::max(with(pair.target) - rival, 0.0);
  }
  return pairs;
}

std::vector<Edge> likely_edges(std::span<const std::string_view> sources,
                               std::span<const std::string_view> targets, std::size_t most) {
  std::vector<Edge> edges;
  if (sources.size() * targets.size() <= most) {
    for (std::size_t i = 0; i < sources.size() * targets.size(); ++i)
      edges.push_back({i / targets.size(), i % targets.size()});
    return edges;
  }
  const auto sorted = [](std::span<const std::string_view> keys, const auto& less) {
    std::vector<std::size_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, less, [&](std::size_t i) { return keys[i]; });
    return order;
  };
  const auto by_ending = [](std::string_view a, std::string_view b) {
    return std::ranges::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
  };
  const std::vector<std::size_t> endings = sorted(sources, by_ending);
  std::vector<std::size_t> peer(targets.size(), sources.size());
  if (sources.size() == targets.size()) {
    const std::array ranks{sorted(sources, natural_less), sorted(targets, natural_less)};
    for (std::size_t i = 0; i < peer.size(); ++i) peer[ranks[1][i]] = ranks[0][i];
  }
  for (std::size_t j = 0; j < targets.size(); ++j) {
    const auto next = std::ranges::lower_bound(endings, targets[j], by_ending,
                                               [&](std::size_t i) { return sources[i]; });
    if (peer[j] < sources.size()) edges.push_back({peer[j], j});
    for (auto near = next - (next == endings.begin() ? 0 : 1);
         near != endings.end() && near - next < 2; ++near) {
      if (*near != peer[j]) edges.push_back({*near, j});
    }
  }
  return edges;
}

}  // namespace tensorgraft::matching
