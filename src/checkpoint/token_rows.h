#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/vocabulary_file.h"
#include "tensorgraft/checkpoint.h"

// Which rows of a table the tokens of a vocabulary file stand for. A table's `spare` rows are those
// beyond the vocabulary's size.

namespace tensorgraft {

/// Whether an axis of this length has room for the tokens, and not far more.
bool fits_length(const VocabularyReading& vocabulary, std::int64_t length);

/// The reading that fits, or else the first. Throws invalid_argument when several fit.
const VocabularyReading& reading_for(std::span<const VocabularyReading> readings,
                                     std::int64_t length, const std::string& path);

/// How many of the spare rows come before the first token. Keras puts its one row for unknown
/// tokens first, and TensorFlow 1 puts its buckets last. Empty when nothing shows it.
std::optional<std::int64_t> rows_before_tokens(const Entry& table,
                                               const VocabularyReading& vocabulary,
                                               std::int64_t spare);

/// The same from the value of `--vocab-offset`. A file whose ids fill the table has counted those
/// rows itself. Throws invalid_argument when the table has no room for them.
std::int64_t stated_offset(std::string_view text, std::int64_t spare,
                           const VocabularyReading& vocabulary, const std::string& path);

/// The check for tables whose offset is unknown, and its two answers, with the flags for 0 and 1.
inline constexpr std::string_view unplaced_tokens_message =
    "these have more rows than their vocabulary has tokens, and the files do not show where the "
    "others lie";
std::vector<Choice::Option> offset_options(std::vector<std::string> none,
                                           std::vector<std::string> one);

}  // namespace tensorgraft
