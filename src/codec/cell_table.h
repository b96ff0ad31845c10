#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/string_list.h"

// Cuts the text of a vocabulary into cells. vocabulary_table.h decides what the columns mean.

namespace tensorgraft {

/// The rows of a file, by column. A short row has empty cells.
struct CellTable {
  /// Adds a row, or takes it for the header if it has known titles. Skips blank rows and comments.
  void add(std::vector<std::string> cells, std::size_t line);
  /// Takes the first row for a header with unknown titles, if it has a word above a column of
  /// numbers.
  void infer_header();

  std::vector<std::string> header;
  std::vector<StringList> columns;
  /// For each row: its line, from 1.
  std::vector<std::size_t> lines;
};

/// A table as a spreadsheet or a CSV library saves it. Empty when the separator is a tab and the
/// quotes are part of the tokens.
std::optional<CellTable> quoted_table(std::span<const std::string_view> lines, char separator);

/// A table of tabs that has no quoting. SentencePiece writes the line ends within a token as they
/// are, so a line that starts with its tab ends a token of the lines before it.
CellTable unquoted_table(std::string_view text);

/// A table as Kaldi writes it: each line has a token and a number, with a space between. Empty if a
/// line has no number, or a token repeats.
std::optional<CellTable> spaced_table(std::span<const std::string_view> lines,
                                      bool starts_with_number);

/// Empty for NaN and infinity, which stand for a lost id. A score may be minus infinity.
std::optional<double> number_in_cell(std::string_view cell);
inline bool is_number_cell(std::string_view cell) { return number_in_cell(cell).has_value(); }

}  // namespace tensorgraft
