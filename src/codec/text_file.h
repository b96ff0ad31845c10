#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

namespace tensorgraft {

/// Text as people save it, made plain: UTF-8 without a byte-order mark, with "\n" line ends.
/// UTF-16 is recognised with or without a mark.
std::string decode_text(std::string_view bytes);
/// Its two steps, for text in which a carriage return may be content.
std::string decode_characters(std::string_view bytes);
std::string with_plain_line_ends(std::string_view bytes);

std::string read_text(const Source& source);

/// JSON as people and Python write it, made strict. Comments and trailing commas turn into spaces,
/// and NaN and Infinity into null. Every line keeps its number.
std::string strict_json(std::string_view text);

/// One line that holds more than a comment.
struct WordLine {
  /// "file:line", for errors.
  std::string location;
  std::vector<std::string> words;
};

/// Splits each line into words as a shell would, with quotes and `#` comments. Unlike in a shell,
/// a backslash that escapes nothing stays, so `\d` and `\1` need no quotes.
/// Each character of `separators` parts words as a space does.
std::vector<WordLine> split_word_lines(std::string_view text, const std::string& file,
                                       std::string_view separators = "");

/// The cells of one row as a spreadsheet saves it, without their double quotes and outer spaces.
std::vector<std::string> split_cells(std::string_view line, char separator);

}  // namespace tensorgraft
