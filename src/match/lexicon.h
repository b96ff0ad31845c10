#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the words in tensor names mean, in any model.

namespace tensorgraft::matching {

/// A set of the bits below.
using Concepts = std::uint32_t;

namespace is {
inline constexpr Concepts attention = 1U << 0U;
inline constexpr Concepts cross = 1U << 1U;
inline constexpr Concepts query = 1U << 2U;
inline constexpr Concepts key = 1U << 3U;
inline constexpr Concepts value = 1U << 4U;
inline constexpr Concepts output = 1U << 5U;
inline constexpr Concepts feed_forward = 1U << 6U;
inline constexpr Concepts gate = 1U << 7U;
inline constexpr Concepts up = 1U << 8U;
inline constexpr Concepts down = 1U << 9U;
inline constexpr Concepts embedding = 1U << 10U;
inline constexpr Concepts token = 1U << 11U;
inline constexpr Concepts position = 1U << 12U;
inline constexpr Concepts segment = 1U << 13U;
inline constexpr Concepts stem = 1U << 14U;
inline constexpr Concepts class_token = 1U << 15U;
inline constexpr Concepts head = 1U << 16U;
inline constexpr Concepts pooler = 1U << 17U;
inline constexpr Concepts norm = 1U << 18U;
inline constexpr Concepts layer_scale = 1U << 19U;
inline constexpr Concepts encoder = 1U << 20U;
inline constexpr Concepts decoder = 1U << 21U;
inline constexpr Concepts text = 1U << 22U;
inline constexpr Concepts vision = 1U << 23U;
inline constexpr Concepts shortcut = 1U << 24U;
inline constexpr Concepts depthwise = 1U << 25U;
inline constexpr Concepts before = 1U << 26U;
inline constexpr Concepts after = 1U << 27U;
inline constexpr Concepts recurrent = 1U << 28U;
/// A moving average of other weights.
inline constexpr Concepts average = 1U << 29U;
inline constexpr Concepts adapter = 1U << 30U;
/// Computed, not trained: masks, indices, rotary frequencies.
inline constexpr Concepts buffer = 1U << 31U;

inline constexpr Concepts qkv = query | key | value;
}  // namespace is

inline bool any_of(Concepts concepts, Concepts wanted) { return (concepts & wanted) != 0; }
inline bool all_of(Concepts concepts, Concepts wanted) { return (concepts & wanted) == wanted; }

/// What a path says, without its numbers and without words such as `layer` that say nothing.
struct Meaning {
  Concepts concepts = 0;
  /// Those that the lexicon lacks, sorted.
  std::vector<std::string> words{};

  bool operator==(const Meaning&) const = default;
};

Meaning meaning_of(std::string_view path);

/// For the few segments whose numbers are part of the word.
Concepts concepts_of_numbered(std::string_view segment);

/// Whether the two cannot be one thing: a query and a key, an encoder and a decoder.
bool contradict(Concepts a, Concepts b);

/// Whether each has a word that the other lacks, as `age_embedding` and `city_embedding` do.
bool have_own_words(const Meaning& a, const Meaning& b);

/// Negative when `a` runs before `b`, positive when after. Empty when their names do not tell.
std::optional<int> compare_by_number(std::string_view a, std::string_view b);
/// The same, knowing also that attention runs before its feed-forward, and so on.
std::optional<int> compare_by_meaning(std::string_view a, std::string_view b);

/// The path without the words that name a kind of layer: `conv1` and `bn1` have the same.
std::string place_of(std::string_view path);

/// Names from either framework may hold either separator.
inline constexpr std::string_view separators = "./";
inline bool is_separator(char c) { return c == separators[0] || c == separators[1]; }

/// Where the last segment starts.
inline std::size_t leaf_start(std::string_view path) {
  std::size_t start = path.size();
  while (start > 0 && !is_separator(path[start - 1])) --start;
  return start;
}

}  // namespace tensorgraft::matching
