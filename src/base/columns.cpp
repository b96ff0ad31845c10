#include "base/columns.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// One very long name should not push every row off the screen.
constexpr std::size_t widest_column = 100;

}  // namespace

std::string painted(std::string_view text, Color color, bool colored) {
  if (!colored || color == Color::none || text.empty()) return std::string(text);
  return formatted("\x1b[{}m{}\x1b[0m", static_cast<int>(color), text);
}

void Columns::add(std::vector<std::string> cells) {
  for (std::size_t i = 0; i < cells.size(); ++i) {
    widths_[i] = std::max(widths_[i], std::min(display_width(cells[i]), widest_column));
    cells_ += cells[i];
    cells_ += i + 1 < cells.size() ? '\t' : '\n';
  }
}

std::string Columns::render(bool colored) const {
  std::string text;
  std::vector<std::string_view> rows = split(cells_, '\n');
  rows.pop_back();
  for (const std::string_view row : rows) {
    std::size_t column = 0;
    std::size_t owed = 0;  // Spaces are written only once something follows them.
    for (const std::string_view cell : split(row, '\t')) {
      const std::size_t width = widths_[column];
      const auto [right_aligned, color] = columns_[column++];
      if (width == 0) continue;
      const std::size_t padding = width - std::min(width, display_width(cell));
      if (right_aligned) owed += padding;
      if (!cell.empty()) {
        text.append(owed, ' ') += painted(cell, color, colored);
        owed = 0;
      }
      owed += (right_aligned ? 0 : padding) + 2;
    }
    text += '\n';
  }
  return text;
}

}  // namespace tensorgraft
