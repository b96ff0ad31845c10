#include "graft/indices/vocabulary.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/text.h"
#include "checkpoint/token_rows.h"

namespace tensorgraft {
namespace {

/// How many rows are left over under the reading that leaves the fewest.
std::optional<std::int64_t> spare_rows(std::span<const VocabularyReading> readings,
                                       std::int64_t length) {
  std::optional<std::int64_t> fewest;
  for (const VocabularyReading& reading : readings) {
    if (fits_length(reading, length))
      fewest = std::min(fewest.value_or(length), length - reading.size());
  }
  return fewest;
}

constexpr std::uint32_t no_listing = UINT32_MAX;

/// An index of all tokens would take more memory than the tokens do. So their hashes divide them
/// into this many shares, which are indexed one at a time.
constexpr std::size_t token_shares = 4;

struct HashedToken {
  std::size_t position;
  std::size_t hash;
};

/// Visits the tokens of one share a few at a time. Looking them up is all cache misses, and those
/// of a batch can overlap.
template <typename Visit>
void for_each_token_batch(const StringList& texts, std::size_t share, const Visit& visit) {
  std::array<HashedToken, 64> batch{};
  for (std::size_t next = 0; next < texts.size();) {
    std::size_t count = 0;
    for (; next < texts.size() && count < batch.size(); ++next) {
      batch[count] = {next, hash_of(texts[next])};
      count += (batch[count].hash >> 32U) % token_shares == share ? 1 : 0;
    }
    visit(std::span(batch).first(count));
  }
}

/// Where the tokens of one list are in another.
struct Listings {
  Listings(const StringList& from, const StringList& to) : first(to.size(), no_listing) {
    for (std::size_t share = 0; share < token_shares; ++share) {
      HashIndex index(from.size() / token_shares);
      for_each_token_batch(from, share, [&](std::span<const HashedToken> batch) {
        for (const HashedToken& token : batch) index.prefetch(token.hash);
        for (const HashedToken& token : batch) {
          const std::size_t known = index.add(token.hash, token.position, [&](std::size_t other) {
            return from[other] == from[token.position];
          });
          if (known != token.position) later[known].push_back(token.position);
        }
      });
      for_each_token_batch(to, share, [&](std::span<const HashedToken> batch) {
        for (const HashedToken& token : batch) index.prefetch(token.hash);
        for (const HashedToken& token : batch) {
          if (const auto likely = index.find(token.hash, [](std::size_t) { return true; }))
            __builtin_prefetch(from[*likely].data());
        }
        for (const HashedToken& token : batch) {
          const auto matches = [&](std::size_t other) { return from[other] == to[token.position]; };
          first[token.position] = index.find(token.hash, matches).value_or(no_listing);
        }
      });
    }
  }

  /// For each token of `to`, its first position in `from`.
  std::vector<std::uint32_t> first;
  /// By that position, the others of a token that is listed several times.
  std::unordered_map<std::size_t, std::vector<std::uint32_t>> later;
};

/// Calls `visit(new_id, old_id)` in the order of the new ids. A token that is listed several times
/// takes its old ids in turn, and then stays with the last.
template <typename Visit>
void for_each_shared_token(const Tokens& from, const Tokens& to, const Visit& visit) {
  const Listings listings(from.texts(), to.texts());
  std::unordered_map<std::size_t, std::size_t> turns;
  std::int64_t last = -1;
  for (std::size_t i = 0; i < to.size(); ++i) {
    std::size_t position = listings.first[i];
    if (position == no_listing || to.id(i) == last) continue;
    if (const auto later = listings.later.find(position); later != listings.later.end()) {
      const std::size_t turn = std::min(turns[position]++, later->second.size());
      if (turn > 0) position = later->second[turn - 1];
    }
    visit(last = to.id(i), from.id(position));
  }
}

}  // namespace

VocabularyPair::VocabularyPair(Both<Side> sides) : sides_(std::move(sides)) {
  // Two files in one other encoding still agree, byte by byte.
  const Both<std::optional<std::string_view>> stray{
      sides_[0].readings[0].tokens.in_other_encoding(),
      sides_[1].readings[0].tokens.in_other_encoding()};
  if (stray[0].has_value() == stray[1].has_value()) return;
  const std::size_t side = stray[0] ? 0 : 1;
  throw invalid_argument(
      "its encoding is not UTF-8, as the token {} shows, and the other vocabulary's is. Save it as "
      "UTF-8",
      in_quotes(stray[side].value_or("").substr(0, 60)))
      .in_file(path(side));
}

std::string VocabularyPair::sizes() const {
  const VocabularyReading& from = sides_[0].readings[0];
  const VocabularyReading& to = sides_[1].readings[0];
  return formatted("{} -> {} tokens, blank lines included, which start with {} and {}", from.size(),
                   to.size(), in_quotes(from.tokens[0].text.substr(0, 60)),
                   in_quotes(to.tokens[0].text.substr(0, 60)));
}

std::optional<std::size_t> VocabularyPair::axis_in(const Shape& from, const Shape& to,
                                                   bool may_resize) const {
  std::optional<std::size_t> best;
  std::int64_t least_spare = most_token_rows;
  for (std::size_t axis = 0; from.size() == to.size() && axis < from.size(); ++axis) {
    const std::optional<std::int64_t> before = spare_rows(sides_[0].readings, from[axis]);
    const std::optional<std::int64_t> after = spare_rows(sides_[1].readings, to[axis]);
    Shape moved = from;
    moved[axis] = to[axis];
    if (!before || !after || (moved != to && !may_resize) || *before + *after >= least_spare)
      continue;
    least_spare = *before + *after;
    // An axis that the vocabularies neither fill nor change is more likely a width, unless first.
    // One that fits better than the first axis leaves it open which has the tokens.
    const bool is_width = axis > 0 && least_spare > 0 && from[axis] == to[axis];
    best = is_width ? std::nullopt : std::optional(axis);
  }
  return best;
}

VocabularyPair::Both<const VocabularyReading*> VocabularyPair::readings_for(
    Both<std::int64_t> lengths) const {
  return {&reading_for(sides_[0].readings, lengths[0], path(0)),
          &reading_for(sides_[1].readings, lengths[1], path(1))};
}

IndexMapPtr VocabularyPair::map_for(Both<std::int64_t> lengths, Both<std::int64_t> offsets) {
  IndexMapPtr& known = maps_[{lengths, offsets}];
  if (known) return known;
  if (lengths[1] > most_token_rows)
    throw limit_exceeded("{} are too many to move by token", counted(lengths[1], "row"));
  const auto [from, to] = readings_for(lengths);
  const Both<std::int64_t> starts{offsets[0] + from->tokens[0].id, offsets[1] + to->tokens[0].id};
  const Both<std::int64_t> ends{std::min(offsets[0] + from->size(), lengths[0]),
                                std::min(offsets[1] + to->size(), lengths[1])};

  IndexMap map(token_noun, lengths[0], lengths[1]);
  map.meaningful_size = ends[0];
  if (starts == Both<std::int64_t>{starts[1], starts[0]} && starts[0] < std::min(ends[0], ends[1]))
    map.add(0, 0, starts[0]);
  const std::int64_t unknown_rows = map.kept();
  for_each_shared_token(from->tokens, to->tokens, [&](std::int64_t new_id, std::int64_t old_id) {
    // A tokenizer may have tokens that its model has no rows for.
    if (offsets[0] + old_id < ends[0] && offsets[1] + new_id < ends[1])
      map.add(offsets[1] + new_id, offsets[0] + old_id);
  });
  if (map.kept() == unknown_rows) {
    throw invalid_argument("{} and {} have no token in common. They begin with {} and {}",
                           in_quotes(path(0)), in_quotes(path(1)),
                           in_quotes(from->tokens[0].text.substr(0, 60)),
                           in_quotes(to->tokens[0].text.substr(0, 60)));
  }
  if (lengths[0] - ends[0] == lengths[1] - ends[1]) map.add(ends[1], ends[0], lengths[1] - ends[1]);
  return known = std::make_shared<const IndexMap>(std::move(map));
}

}  // namespace tensorgraft
