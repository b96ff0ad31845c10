#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgraft {

/// The values are ANSI's SGR codes.
enum class Color : std::uint8_t { none = 0, bold = 1, dim = 2, red = 31, green = 32, yellow = 33 };

std::string painted(std::string_view text, Color color, bool colored);

/// Rows of printable text in aligned columns.
class Columns {
 public:
  struct Column {
    bool right_aligned = false;
    Color color = Color::none;
  };

  explicit Columns(std::vector<Column> columns) : columns_(std::move(columns)) {}

  /// A row may have fewer cells than there are columns.
  void add(std::vector<std::string> cells);
  std::string render(bool colored) const;

 private:
  std::vector<Column> columns_;
  std::vector<std::size_t> widths_ = std::vector<std::size_t>(columns_.size());
  /// Cells end in a tab and rows in a newline, neither of which printable text holds.
  std::string cells_;
};

}  // namespace tensorgraft
