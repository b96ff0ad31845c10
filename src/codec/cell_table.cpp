#include "codec/cell_table.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/column_titles.h"
#include "codec/text_file.h"

namespace tensorgraft {

std::optional<double> number_in_cell(std::string_view cell) {
  const std::optional<double> number = parse_real(trimmed(cell));
  return number && (std::isnan(*number) || *number == HUGE_VAL) ? std::nullopt : number;
}

void CellTable::add(std::vector<std::string> cells, std::size_t line) {
  while (!cells.empty() && trimmed(cells.back()).empty()) cells.pop_back();
  if (cells.empty()) return;
  const bool has_number = std::ranges::any_of(cells, is_number_cell);
  // Rows of one cell above the header are a caption, and are dropped.
  if (!has_number && cells.size() > 1 && header.empty() && columns.size() <= 1 &&
      std::ranges::any_of(cells, is_column_title)) {
    *this = {std::move(cells), {}, {}};
    return;
  }
  if (!has_number && cells[0].starts_with("# ")) return;
  constexpr std::size_t most_columns = 256;
  if (cells.size() > most_columns)
    throw limit_exceeded("line {} has more than {} cells", line, most_columns);
  columns.resize(std::max(columns.size(), cells.size()));
  cells.resize(columns.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    while (columns[i].size() < lines.size()) columns[i].add("");
    columns[i].add(cells[i]);
  }
  lines.push_back(line);
}

void CellTable::infer_header() {
  const auto is_titled = [](const StringList& column) {
    return !is_number_cell(column[0]) && std::ranges::all_of(column.all(1), is_number_cell);
  };
  // pandas titles the two columns of a series "" and "0".
  const bool is_series = columns.size() == 2 && columns[0][0].empty() && columns[1][0] == "0" &&
                         std::ranges::count(columns[1].all(), std::string_view("0")) > 1;
  if (!header.empty() || lines.size() < 2 || columns.size() < 2 || columns.back()[0].empty() ||
      (!is_series && std::ranges::none_of(columns, is_titled)))
    return;
  for (StringList& column : columns) {
    const StringList titled = std::exchange(column, {});
    header.emplace_back(titled[0]);
    for (const std::string_view cell : titled.all(1)) column.add(cell);
  }
  lines.erase(lines.begin());
}

std::optional<CellTable> quoted_table(std::span<const std::string_view> lines, char separator) {
  CellTable table;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (trimmed(lines[at]).empty() || (at == 0 && lines[at].starts_with("sep="))) continue;
    if (!contains(lines[at], "\"")) {
      const std::vector<std::string_view> cells = split(lines[at], separator);
      table.add({cells.begin(), cells.end()}, at + 1);
      continue;
    }
    const std::span rest = lines.subspan(at, separator == '\t' ? 1 : lines.size() - at);
    TableRow row = first_table_row(rest, separator, Spaces::kept);
    const bool is_clean = row.line_count > 0 && !row.has_stray_quote;
    if (separator == '\t' && !is_clean) return std::nullopt;
    if (row.has_stray_quote) row = first_table_row(rest, separator);
    if (row.line_count == 0)
      throw invalid_argument("line {} has a quote \" that is never closed", at + 1);
    table.add(std::move(row.cells), at + 1);
    at += row.line_count - 1;
  }
  return table;
}

CellTable unquoted_table(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, contains(text, "\n") ? '\n' : '\r');
  CellTable table;
  std::string pending;
  for (std::size_t at = 0, next_row = 0; at < lines.size(); ++at) {
    std::string_view line = lines[at];
    if (line.ends_with('\r') && text.ends_with("\r\n")) line.remove_suffix(1);
    for (next_row = std::max(next_row, at);
         next_row < lines.size() && !contains(lines[next_row], "\t");)
      ++next_row;
    if (next_row > at && next_row < lines.size() && lines[next_row].starts_with('\t')) {
      pending.append(line) += '\n';
    } else if (line.starts_with('\t')) {
      table.add({std::exchange(pending, {}).append(parent_of(line, '\t')),
                 std::string(last_segment(line, '\t'))},
                at + 1);
    } else {
      const std::vector<std::string_view> cells = split(line, '\t');
      table.add({cells.begin(), cells.end()}, at + 1);
    }
  }
  return table;
}

std::optional<CellTable> spaced_table(std::span<const std::string_view> lines,
                                      bool starts_with_number) {
  CellTable table;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const std::string_view line = lines[at].substr(0, lines[at].find_last_not_of(" \t") + 1);
    const std::size_t space = starts_with_number ? line.find(' ') : line.rfind(' ');
    if (line.empty()) continue;
    if (space == std::string_view::npos) return std::nullopt;
    std::vector<std::string> cells{std::string(line.substr(0, space)),
                                   std::string(line.substr(space + 1))};
    if (!is_number_cell(cells[starts_with_number ? 0 : 1]) &&
        (at > 0 || !std::ranges::all_of(cells, is_column_title)))
      return std::nullopt;
    table.add(std::move(cells), at + 1);
  }
  if (table.lines.size() < 2) return std::nullopt;
  StringTable distinct(table.lines.size());
  const bool are_distinct =
      std::ranges::all_of(table.columns[starts_with_number ? 1 : 0].all(),
                          [&](std::string_view token) { return distinct.add(token).second; });
  return are_distinct ? std::optional(std::move(table)) : std::nullopt;
}

}  // namespace tensorgraft
