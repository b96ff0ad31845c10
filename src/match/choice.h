#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "match/lexicon.h"

namespace tensorgraft::matching {

/// A layer, or a stack of blocks, among others of its shape.
struct Option {
  /// Below the scope that is being matched.
  std::string_view path;
  Meaning meaning;
  /// Where the model defines it. Empty when the file does not tell.
  std::optional<std::size_t> position;
  /// The caller's own.
  std::size_t id;
  bool has_bias = false;
};

enum class Reason : std::uint8_t {
  numbers,
  same_words,
  context,
  running_order,
  shared_words,
  bias,
  definition_order,
  elimination,
};

std::string_view name_of(Reason reason);

struct Pairing {
  const Option* source;
  const Option* target;
  Reason reason;
};

struct Hints {
  /// Whether what is linked already says that the two belong together. May be empty.
  std::function<bool(const Option& source, const Option& target)> belong_together{};
  /// Whether the two models are known to define their layers in the same order.
  bool are_in_step = false;
};

using Options = std::vector<const Option*>;

/// Pairs options that shapes cannot tell apart, by the strongest evidence first. Takes those that
/// it pairs out of `sources` and `targets`.
std::vector<Pairing> choose(Options& sources, Options& targets, const Hints& hints);

/// How many words and concepts the two have in common, and how many they have in all.
std::pair<int, int> overlap(const Meaning& a, const Meaning& b);

}  // namespace tensorgraft::matching
