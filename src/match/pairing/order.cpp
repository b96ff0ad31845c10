#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "base/names.h"
#include "base/text.h"
#include "match/pairing/clues.h"
#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

/// More paths than this are not compared each with each.
constexpr std::size_t most_compared = 128;

/// Its place among the parts of a model, and within that part. Zero is unknown.
std::pair<int, int> phase_of(Concepts concepts) {
  const auto first_of = [&](std::initializer_list<std::pair<Concepts, int>> ranks) {
    const auto found =
        std::ranges::find_if(ranks, [&](const auto& rank) { return any_of(concepts, rank.first); });
    return found == ranks.end() ? 0 : found->second;
  };
  return {first_of({{is::head | is::pooler, 6},
                    {is::embedding | is::stem, 1},
                    {is::cross, 3},
                    {is::attention | is::qkv, 2},
                    {is::feed_forward | is::gate | is::up | is::down | is::depthwise, 4},
                    {is::before, 2},
                    {is::after | is::output, 5}}),
          first_of({{is::before, 1},
                    {is::after, 6},
                    {is::query | is::gate, 2},
                    {is::key | is::up, 3},
                    {is::value | is::depthwise, 4},
                    {is::output | is::down, 5}})};
}

std::size_t first_difference(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Negative when `a` runs before `b`, positive when after. Empty when their names do not tell.
std::optional<int> compare_by_number(std::string_view a, std::string_view b) {
  const std::size_t at = first_difference(a, b);
  const bool after_digit = at > 0 && is_digit(a[at - 1]);
  const auto ends = [](std::string_view path, std::size_t end) {
    return end >= path.size() || !is_letter(path[end]);
  };
  const auto numbered = [&](std::string_view path) {
    return at < path.size() && is_digit(path[at]);
  };
  // Keras: `dense` and then `dense_1`, `block2a` and then `block2b`.
  const auto has_serial = [&](std::string_view path) {
    return at + 1 < path.size() && path[at] == '_' && is_digit(path[at + 1]);
  };
  const auto stops = [&](std::string_view path) { return at == path.size() || path[at] == '/'; };
  const auto lettered = [&](std::string_view path) {
    const bool stands_alone = at == 0 || is_separator(path[at - 1]);
    return !ends(path, at) && ends(path, at + 1) &&
           (after_digit || (stands_alone && path[at] >= 'a' && path[at] <= 'e'));
  };
  const auto is_role = [&](std::string_view path) { return contains("qkvo", path.substr(at, 1)); };
  if (stops(a) && has_serial(b)) return -1;
  if (stops(b) && has_serial(a)) return 1;
  if ((after_digit ? numbered(a) || numbered(b) : numbered(a) && numbered(b)) ||
      (lettered(a) && lettered(b) && !(is_role(a) && is_role(b)))) {
    return natural_less(a, b) ? -1 : 1;
  }
  return std::nullopt;
}

std::optional<int> compare_by_meaning(std::string_view a, std::string_view b) {
  if (const std::optional<int> order = compare_by_number(a, b)) return order;
  const std::size_t start = leaf_start(a.substr(0, first_difference(a, b)));
  const Concepts first = meaning_of(a.substr(start)).concepts;
  const Concepts second = meaning_of(b.substr(start)).concepts;
  if (any_of(first | second, is::shortcut | is::text | is::vision)) return std::nullopt;
  if (any_of(first, is::head | is::pooler) != any_of(second, is::head | is::pooler))
    return any_of(first, is::head | is::pooler) ? 1 : -1;
  if (any_of(first ^ second, is::encoder | is::decoder)) {
    if (!all_of(first ^ second, is::encoder | is::decoder)) return std::nullopt;
    return any_of(first, is::encoder) ? -1 : 1;
  }
  const auto [part_a, step_a] = phase_of(first);
  const auto [part_b, step_b] = phase_of(second);
  // The norm of the layer that widens a block comes before one that names no layer.
  if (first == is::norm && second == (is::norm | is::up)) return 1;
  if (second == is::norm && first == (is::norm | is::up)) return -1;
  if (part_a == 0 || part_b == 0) return std::nullopt;
  if (part_a != part_b) return part_a - part_b;
  if (step_a == step_b) return std::nullopt;
  if (step_a != 0 && step_b != 0) return step_a - step_b;
  if (any_of(first, is::before) || any_of(second, is::after)) return -1;
  if (any_of(first, is::after) || any_of(second, is::before)) return 1;
  return std::nullopt;
}

/// The places that a layer may have among others, both ends included.
struct Rank {
  std::size_t first;
  std::size_t last;
};

/// One for each path. Numbers show an order, and so do words: attention runs before its
/// feed-forward, and a query comes before its key.
std::vector<Rank> ranks_of(std::span<const std::string_view> paths) {
  std::vector<Rank> ranks(paths.size(), {0, paths.size() - 1});
  std::vector<std::size_t> sorted(paths.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, natural_less, [&](std::size_t i) { return paths[i]; });
  const auto are_unnumbered = [&](std::size_t a, std::size_t b) {
    return compare_by_number(paths[a], paths[b]).value_or(0) >= 0;
  };
  if (std::ranges::adjacent_find(sorted, are_unnumbered) == sorted.end()) {
    for (std::size_t place = 0; place < sorted.size(); ++place)
      ranks[sorted[place]] = {place, place};
    return ranks;
  }
  for (std::size_t a = 0; a < paths.size() && paths.size() <= most_compared; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const int order = compare_by_meaning(paths[a], paths[b]).value_or(0);
      if (order == 0) continue;
      --ranks[order < 0 ? a : b].last;
      ++ranks[order < 0 ? b : a].first;
    }
  }
  return ranks;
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

}  // namespace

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

}  // namespace tensorgraft::matching
