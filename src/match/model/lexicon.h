#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the words in tensor names mean, in any model.

#include "base/names.h"

namespace tensorgraft::matching {

/// A set of the bits below.
using Concepts = std::uint64_t;

namespace is {
inline constexpr Concepts attention = 1ULL << 0U;
inline constexpr Concepts cross = 1ULL << 1U;
inline constexpr Concepts query = 1ULL << 2U;
inline constexpr Concepts key = 1ULL << 3U;
inline constexpr Concepts value = 1ULL << 4U;
inline constexpr Concepts output = 1ULL << 5U;
inline constexpr Concepts feed_forward = 1ULL << 6U;
inline constexpr Concepts gate = 1ULL << 7U;
inline constexpr Concepts up = 1ULL << 8U;
inline constexpr Concepts down = 1ULL << 9U;
inline constexpr Concepts embedding = 1ULL << 10U;
inline constexpr Concepts token = 1ULL << 11U;
inline constexpr Concepts position = 1ULL << 12U;
inline constexpr Concepts segment = 1ULL << 13U;
inline constexpr Concepts stem = 1ULL << 14U;
inline constexpr Concepts class_token = 1ULL << 15U;
inline constexpr Concepts head = 1ULL << 16U;
inline constexpr Concepts pooler = 1ULL << 17U;
inline constexpr Concepts norm = 1ULL << 18U;
inline constexpr Concepts layer_scale = 1ULL << 19U;
inline constexpr Concepts encoder = 1ULL << 20U;
inline constexpr Concepts decoder = 1ULL << 21U;
inline constexpr Concepts text = 1ULL << 22U;
inline constexpr Concepts vision = 1ULL << 23U;
inline constexpr Concepts shortcut = 1ULL << 24U;
inline constexpr Concepts depthwise = 1ULL << 25U;
inline constexpr Concepts before = 1ULL << 26U;
inline constexpr Concepts after = 1ULL << 27U;
inline constexpr Concepts recurrent = 1ULL << 28U;
/// A moving average of other weights.
inline constexpr Concepts average = 1ULL << 29U;
inline constexpr Concepts adapter = 1ULL << 30U;
/// Computed, not trained: masks, indices, rotary frequencies.
inline constexpr Concepts buffer = 1ULL << 31U;
/// A layer that makes the scales and shifts of a norm.
inline constexpr Concepts modulation = 1ULL << 32U;
/// The second direction of a recurrent layer.
inline constexpr Concepts backward = 1ULL << 33U;
inline constexpr Concepts expert = 1ULL << 34U;
/// The weight that a recurrent layer applies to its own state.
inline constexpr Concepts state = 1ULL << 35U;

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

/// For the few segments that mean something only as a whole, or with their numbers.
Concepts concepts_of_segment(std::string_view segment);

/// Whether the two cannot be one thing: a query and a key, an encoder and a decoder.
bool contradict(Concepts a, Concepts b);

/// Whether each has a word that the other lacks, as `age_embedding` and `city_embedding` do.
bool have_own_words(const Meaning& a, const Meaning& b);

/// The path in one spelling, without wrappers and with a dot after every segment:
/// `module/layer_3/Dense` is `layer.3.dense.`.
std::string key_of(std::string_view path);

/// The path without the words that name a kind of layer, so `conv1` and `bn1` have the same place.
std::string place_of(std::string_view path);

inline bool is_letter(char c) {
  return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c < 0 || c > '\x7e';
}

/// Names from either framework may hold either separator.
inline constexpr std::string_view separators = "./";
inline bool is_separator(char c) { return c == separators[0] || c == separators[1]; }

}  // namespace tensorgraft::matching
