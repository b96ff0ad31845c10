#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/string_list.h"
#include "io/path.h"

namespace tensorgraft {

/// Bounds a map of rows, which lies outside the memory budget.
inline constexpr std::int64_t most_token_rows = std::int64_t{1} << 31;

struct Token {
  std::int64_t id;
  std::string_view text;

  auto operator<=>(const Token&) const = default;
};

/// A list of tokens that holds their text. There may be many millions.
class Tokens {
 public:
  std::size_t size() const { return texts_.size(); }
  bool empty() const { return texts_.empty(); }
  const StringList& texts() const { return texts_; }

  std::int64_t id(std::size_t index) const {
    return ids_.empty() ? static_cast<std::int64_t>(index) : ids_[index];
  }
  Token operator[](std::size_t index) const { return {id(index), texts_[index]}; }
  Token front() const { return (*this)[0]; }
  Token back() const { return (*this)[size() - 1]; }

  /// The first token that is not UTF-8, if any.
  std::optional<std::string_view> in_other_encoding() const;

  void reserve(std::size_t count, std::size_t bytes) { texts_.reserve(count, bytes); }
  void add(Token token);
  /// With its position for an id.
  void add(std::string_view text) { add({static_cast<std::int64_t>(size()), text}); }
  /// By id and then by text. A token that is listed twice with one id stays once.
  void sort();

  bool operator==(const Tokens&) const = default;

 private:
  StringList texts_;
  /// Empty while each id is its position.
  std::vector<std::int64_t> ids_;
};

/// One way to read a vocabulary file.
struct VocabularyReading {
  /// At least one, in the order of their ids.
  Tokens tokens;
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
void put_in_order(Tokens& tokens, TokenIds ids);

}  // namespace tensorgraft
