#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/columns.h"

namespace tensorgraft {

/// Any text as the content of an element or an attribute: printable, with no markup, and without
/// the credentials of a URL.
std::string html_escaped(std::string_view text);

/// Lines and tables for a notebook's cell. It has no script and no style sheet, since those would
/// reach the whole notebook. All text is escaped here.
class HtmlFragment {
 public:
  static constexpr std::size_t most_rows = 40;

  enum class Kind : std::uint8_t { text, number, code };
  struct Column {
    std::string_view heading;
    Kind kind = Kind::text;
  };
  struct Row {
    /// There may be fewer than columns.
    std::vector<std::string> cells;
    /// Red and yellow tint the row.
    Color color = Color::none;
  };

  explicit HtmlFragment(std::string_view title);

  /// Adds nothing for an empty text.
  void add_line(std::string_view text);
  /// Asks for the first `most_rows` of `count` rows, and says how many are left out. Columns that
  /// are empty in all of them are not shown, nor is a table without rows.
  void add_table(const std::vector<Column>& columns, std::size_t count,
                 const std::function<Row(std::size_t)>& row_at);
  void add_list(Column column, std::span<const std::string> items);

  std::string finish() const { return html_ + "</div>\n"; }

 private:
  std::string html_;
};

}  // namespace tensorgraft
