#pragma once

#include <array>
#include <string>
#include <string_view>

// The titles that people put above the columns of a vocabulary, as column_title() spells them.

namespace tensorgraft {

inline constexpr auto token_titles = std::to_array<std::string_view>(
    {"token", "tokens", "word", "words", "piece", "term", "vocab", "vocabulary", "key", "raw_id"});
inline constexpr auto row_titles =
    std::to_array<std::string_view>({"row", "row_id", "row_index", "row_number", "index", "idx",
                                     "token_id", "vocab_id", "vocab_index"});
inline constexpr auto score_titles = std::to_array<std::string_view>(
    {"score", "count", "counts", "cnt", "freq", "frequency", "weight", "n"});

/// In lower case, with `_` for a space and without a leading `#`. Empty for pandas' "Unnamed: 0".
std::string column_title(std::string_view cell);

/// Whether a cell may stand above a column of tokens: one of `token_titles`, or a vaguer word such
/// as "item" or "movie_id".
bool is_token_title(std::string_view cell);

/// Whether a cell may stand above a column of tokens, of rows or of scores.
bool is_column_title(std::string_view cell);

}  // namespace tensorgraft
