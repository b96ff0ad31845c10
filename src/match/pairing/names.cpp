#include "base/names.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/text.h"
#include "match/pairing/clues.h"
#include "match/pairing/odds.h"

namespace tensorgraft::matching {
namespace {

/// The numbered runs in which equal numbers cannot be trusted: each side has members that the other
/// lacks, or one has more and some that both have do not fit.
class ShiftedRuns {
 public:
  void add(std::string_view key, std::size_t side) {
    for_each_run(key, [&](auto, auto member) { sides_of_member_[member] |= 1U << side; });
  }

  void conclude(std::span<const std::string_view> misfits) {
    for (const auto& [member, sides] : sides_of_member_) {
      const std::string_view run = member.substr(0, member.rfind('.', member.size() - 2) + 1);
      if (sides != both) sides_with_more_[run] |= sides;
    }
    for (const std::string_view key : misfits) {
      for_each_run(key, [&](auto run, auto) {
        if (sides_with_more_.contains(run)) sides_with_more_[run] = both;
      });
    }
  }

  bool has(std::string_view key) {
    bool found = false;
    for_each_run(key, [&](auto run, auto) { found |= sides_with_more_[run] == both; });
    return found;
  }

 private:
  static constexpr unsigned both = 3;

  /// Calls `visit` with each run and each member of a run that a key lies in: `h.` and `h.3.`.
  template <typename Visit>
  static void for_each_run(std::string_view key, const Visit& visit) {
    for (std::size_t start = 0, end = 0; start < key.size(); start = end + 1) {
      end = key.find('.', start);
      if (is_digit(key[start])) visit(key.substr(0, start), key.substr(0, end + 1));
    }
  }

  std::unordered_map<std::string_view, unsigned> sides_of_member_;
  std::unordered_map<std::string_view, unsigned> sides_with_more_;
};

/// The pairs of scopes below which names agree, the two roots first, each with the odds of a name.
std::vector<std::pair<Sides<std::string>, double>> likely_scopes(
    const Units& units, std::span<const Sides<std::string_view>> blocks) {
  constexpr std::size_t enough = 2;
  constexpr std::size_t most = 8;
  constexpr std::size_t for_blocks = 1'000'000;
  std::map<Sides<std::string>, std::size_t> votes;
  const auto vote = [&](std::string_view a, std::string_view b, std::size_t count) {
    const std::size_t tail = common_tail(a, b, ".");
    if (tail == 0 || a == b) return;
    votes[{std::string(a.substr(0, a.size() - tail)), std::string(b.substr(0, b.size() - tail))}] +=
        count;
  };
  Sides<std::vector<std::string_view>> keys;
  for (const std::size_t side : {0, 1}) {
    // Of very many targets, a sample is enough.
    for (std::size_t i = 0; i < units[side].size(); i += 1 + (side * units[side].size() / 512)) {
      if (!units[side][i].is_attached()) keys[side].push_back(units[side][i].key);
    }
  }
  for (const Edge& edge : likely_edges(keys[0], keys[1], 20'000))
    vote(keys[0][edge.source], keys[1][edge.target], 1);
  // Blocks have the same names inside, so which is which is for their order to tell.
  std::erase_if(votes, [](const auto& vote) {
    return std::ranges::any_of(vote.first[0] + vote.first[1], is_digit);
  });
  for (const auto& [source, target] : blocks.first(std::min(blocks.size(), 8 * most)))
    vote(key_of(source), key_of(target), for_blocks);
  std::vector<Sides<std::string>> scopes;
  for (const auto& [pair, count] : votes) {
    // Two names show no rename of a scope that the other side has too.
    const auto is_kept = [&, &pair = pair](std::size_t side) {
      const std::string_view own = std::string_view(pair[side]).substr(0, pair[side].size() - 1);
      return !own.empty() && std::ranges::any_of(keys[1 - side], [&](std::string_view key) {
        return contains(key, leaf_of(own));
      });
    };
    if (count > enough || (count >= std::min({enough, keys[0].size(), keys[1].size()}) &&
                           (pair[0].empty() || pair[1].empty() || (!is_kept(0) && !is_kept(1)))))
      scopes.push_back(pair);
  }
  std::ranges::stable_sort(scopes, std::greater(), [&](const auto& pair) { return votes[pair]; });
  scopes.resize(std::min(scopes.size(), most));
  std::vector<std::pair<Sides<std::string>, double>> scored{{{}, odds::same_name}};
  for (const Sides<std::string>& pair : scopes)
    scored.emplace_back(pair, odds::same_name + (votes[pair] >= for_blocks ? odds::same_path : 0));
  return scored;
}

/// As when a feature is added. Inserting a layer would have changed some layer's outputs too.
bool has_other_outputs(const Unit& source, const Unit& target) {
  const Shape from = signature_of(source.part.first());
  const Shape to = signature_of(target.part.first());
  return source.elements != target.elements &&
         (from.size() != 2 || to.size() != 2 || from[0] != to[0]);
}

}  // namespace

std::vector<Edge> same_names(const Units& units, std::span<const Sides<std::string_view>> blocks) {
  std::vector<Edge> edges;
  for (const auto& scored : likely_scopes(units, blocks)) {
    const Sides<std::string>& scopes = scored.first;
    const auto rest_of = [&](std::size_t side, std::size_t i) {
      const std::string_view key = units[side][i].key;
      const std::string_view path = units[side][i].path;
      // The number of `fc1` is no name by itself.
      const bool is_below = units[side][i].part.width() == 1 && key.starts_with(scopes[side]) &&
                            (scopes[side].empty() ||
                             std::ranges::any_of(key.substr(scopes[side].size()), is_letter) ||
                             is_digit(path[std::min(leaf_start(path), path.size() - 1)]));
      return is_below ? std::optional(key.substr(scopes[side].size())) : std::nullopt;
    };
    ShiftedRuns shifted;
    std::unordered_multimap<std::string_view, std::size_t> sources;
    for (std::size_t i = 0; i < units[0].size(); ++i) {
      if (const auto rest = rest_of(0, i)) shifted.add(sources.emplace(*rest, i)->first, 0);
    }
    std::vector<Edge> found;
    std::vector<std::string_view> misfits;
    std::size_t targets = 0;
    for (std::size_t j = 0; j < units[1].size(); ++j) {
      const auto rest = rest_of(1, j);
      if (!rest) continue;
      shifted.add(*rest, 1);
      ++targets;
      for (auto [at, end] = sources.equal_range(*rest); at != end; ++at) {
        const Unit& source = units[0][at->second];
        if (source.is_attached() || units[1][j].is_attached()) {
          if (source.part.leaf != units[1][j].part.leaf) continue;
        } else if (has_other_outputs(source, units[1][j])) {
          misfits.push_back(*rest);
        }
        const bool is_exact = source.path == units[1][j].path &&
                              source.layer().is_bare == units[1][j].layer().is_bare;
        found.push_back({at->second, j, scored.second + (is_exact ? odds::same_path : 0)});
      }
    }
    // Two names agree by chance, unless they are all that a scope has.
    const std::size_t fewer = std::min(sources.size(), targets);
    if (scopes != Sides<std::string>() && 5 * found.size() < (found.size() > 2 ? 3 : 5) * fewer)
      continue;
    shifted.conclude(misfits);
    std::ranges::copy_if(found, std::back_inserter(edges), [&](const Edge& edge) {
      return !shifted.has(rest_of(1, edge.target).value_or(""));
    });
  }
  return edges;
}

}  // namespace tensorgraft::matching
