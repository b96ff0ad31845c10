#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

namespace tensorgraft {

/// Converts the bytes of a text file to UTF-8 without a byte-order mark. UTF-16 and UTF-32 are
/// recognised by their mark, or by two ASCII characters at the start. Other bytes stay as they are.
std::string decode_characters(std::string bytes);
/// Replaces "\r\n" and "\r" by "\n".
std::string with_plain_line_ends(std::string text);
/// decode_characters(), and then with_plain_line_ends().
std::string decode_text(std::string_view bytes);
/// decode_characters() of a whole file. Throws invalid_argument for a workbook.
std::string read_characters(const Source& source);
/// The same with plain line ends.
std::string read_text(const Source& source);

/// Visits the parts that split() gives at each "\n", without a list of them.
template <typename Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
       text.remove_prefix(end + 1))
    visit(text.substr(0, end));
  visit(text);
}

/// One line that holds more than a comment.
struct WordLine {
  /// "file:line", for errors.
  std::string location;
  std::vector<std::string> words;
};

/// Splits each line into words as a shell would, with quotes and `#` comments. Unlike in a shell,
/// a backslash that escapes nothing stays, so `\d` and `\1` need no quotes.
/// Each character of `separators` separates words as a space does.
std::vector<WordLine> split_word_lines(std::string_view text, const std::string& file,
                                       std::string_view separators = "");

struct TableRow {
  /// Without their double quotes.
  std::vector<std::string> cells;
  /// More than 1 when a quoted cell holds line breaks, and 0 when its quote is never closed.
  std::size_t line_count = 0;
  /// A quote stands within a cell, as in `"big" layer`. The row is then the first line alone.
  bool has_stray_quote = false;
};

/// What becomes of the spaces around a cell.
enum class Spaces : bool { cut, kept };

/// The row that starts `lines`, as a spreadsheet saves it. The first line must not be blank.
TableRow first_table_row(std::span<const std::string_view> lines, char separator,
                         Spaces spaces = Spaces::cut);

}  // namespace tensorgraft
