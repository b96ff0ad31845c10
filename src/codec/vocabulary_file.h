#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/path.h"

namespace tensorgraft {

/// The map of rows lies outside the memory budget.
inline constexpr std::int64_t most_token_rows = std::int64_t{1} << 31;

struct Token {
  std::int64_t id;
  std::string text;

  auto operator<=>(const Token&) const = default;
};

/// One way to read a vocabulary file.
struct VocabularyReading {
  /// At least one, in the order of their ids.
  std::vector<Token> tokens;
  /// Whether the file gives each token's row. Otherwise it gives only their order.
  bool has_ids = false;
  /// What this reading takes the file for, in words that follow "it may have".
  std::string reading{};

  /// One more than the last id.
  std::int64_t size() const { return tokens.back().id + 1; }
};

/// What the ids in a vocabulary may be.
enum class TokenIds : std::uint8_t {
  rows,  ///< From 0 to most_token_rows.
  keys,  ///< Any int64, as a key-value table has.
};

/// Every reading that the file's text allows, the likeliest first. Only the size of a table can
/// tell them apart. Throws invalid_argument when there is none.
std::vector<VocabularyReading> read_vocabulary(const Path& path, TokenIds ids = TokenIds::rows);

/// Sorts the tokens by id. Throws invalid_argument when there are none, or an id is out of range.
void put_in_order(std::vector<Token>& tokens, TokenIds ids);

}  // namespace tensorgraft
