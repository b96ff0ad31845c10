// Reads a map: lines of two words, or a spreadsheet's table whose header names the columns.

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"
#include "io/path.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {
namespace {

/// "Target name" is "target".
std::string title_of(std::string_view cell) {
  std::string title = lowercase(cell);
  const std::size_t gap = title.find_last_of("_ ");
  constexpr auto nouns =
      std::to_array<std::string_view>({"name", "key", "var", "variable", "tensor", "path"});
  if (gap != std::string::npos && is_among(title.substr(gap + 1), nouns)) title.resize(gap);
  return title;
}

std::optional<std::size_t> column_titled(std::span<const std::string> cells,
                                         std::initializer_list<std::string_view> titles) {
  // The earlier title wins: a table with a `target` may have a column `model` too.
  for (const std::string_view title : titles) {
    const auto cell = std::ranges::find(cells, title, title_of);
    if (cell != cells.end()) return cell - cells.begin();
  }
  return std::nullopt;
}

struct Columns {
  std::size_t target;
  std::size_t source;
  std::size_t count;
};

std::optional<Columns> columns_titled(std::span<const std::string> cells) {
  const auto target =
      column_titled(cells, {"target", "new", "to", "dst", "dest", "destination", "tgt", "model"});
  const auto source =
      column_titled(cells, {"source", "old", "from", "src", "original", "checkpoint", "ckpt"});
  if (!target || !source) return std::nullopt;
  return Columns{*target, *source, cells.size()};
}

/// The row that starts `lines`. A comment may end its first line from cell number `count` on, where
/// the comment hides no column.
TableRow row_without_comment(std::span<const std::string_view> lines, char separator,
                             std::size_t count) {
  TableRow row = first_table_row(lines, separator);
  std::vector<std::string>& cells = row.cells;
  for (std::size_t i = 0; i < cells.size() && !contains(cells[i], "\n"); ++i) {
    const std::size_t comment =
        cells[i].starts_with('#') ? 0 : std::min(cells[i].find(" #"), cells[i].find("\t#"));
    if (comment == std::string::npos || i + 1 < std::min(count, cells.size())) continue;
    cells[i] = std::string(trimmed(cells[i].substr(0, comment)));
    // libcsv keeps a closing quote that more text follows.
    if (cells[i].ends_with('"')) cells[i].pop_back();
    cells.resize(i + 1);
    row.line_count = 1;
  }
  return row;
}

struct Header {
  std::size_t line;
  char separator;
  Columns columns;
};

bool says_nothing(std::string_view line) {
  return line.find_first_not_of(" \t,;") == std::string_view::npos ||
         trimmed(line).starts_with('#') || line.starts_with("sep=");
}

std::string_view without_comment_mark(std::string_view line) {
  return trimmed(line).starts_with('#') ? trimmed(trimmed(line).substr(1)) : line;
}

std::size_t count_filled(std::span<const std::string> cells) {
  return cells.size() - std::ranges::count(cells, "");
}

/// Only a title may stand above the header, which a spreadsheet saves as a row with one cell
/// filled.
std::optional<Header> find_header(std::span<const std::string_view> lines) {
  for (std::size_t at = 0; at < lines.size(); ++at) {
    // NumPy's savetxt puts its header behind a `#`.
    const std::string_view line = without_comment_mark(lines[at]);
    if (says_nothing(line)) continue;
    bool is_title = says_nothing(lines[at]);
    for (const char separator : {',', ';', '\t'}) {
      const std::vector<std::string> cells =
          row_without_comment({&line, 1}, separator, line.size()).cells;
      if (const auto columns = columns_titled(cells)) return Header{at, separator, *columns};
      is_title |= separator != '\t' && cells.size() > 1 && count_filled(cells) == 1;
    }
    if (!is_title) break;
  }
  return std::nullopt;
}

std::vector<NamePair> read_table(std::span<const std::string_view> lines, const Header& header,
                                 const std::string& file) {
  const Columns& columns = header.columns;
  std::vector<NamePair> pairs;
  for (std::size_t at = header.line + 1; at < lines.size(); ++at) {
    if (says_nothing(lines[at])) continue;
    const std::string location = formatted("{}:{}", file, at + 1);
    auto [cells, line_count, has_stray_quote] =
        row_without_comment(lines.subspan(at), header.separator, columns.count);
    if (line_count == 0) throw invalid_argument("the quote \" is never closed").in_file(location);
    const auto may_hide_cells = [&](const std::string& cell) {
      return cell.find(header.separator, cell.find('"')) != std::string::npos;
    };
    if (has_stray_quote && std::ranges::any_of(cells, may_hide_cells))
      throw invalid_argument("text follows a closing quote. Within quotes, write a quote as \"\"")
          .in_file(location);
    at += line_count - 1;
    cells.resize(std::max(cells.size(), columns.count));
    // A name that holds the separator would shift the columns, or lose its end.
    if (count_filled(std::span(cells).subspan(columns.count)) > 0) {
      throw invalid_argument(
          "this row has more cells than the header. Put double quotes around a cell that holds {}",
          in_quotes(std::string(1, header.separator)))
          .in_file(location);
    }
    pairs.push_back({cells[columns.target], cells[columns.source], location});
    if (pairs.back().target.empty() || pairs.back().source.empty())
      throw invalid_argument("this row needs both a target and a source").in_file(location);
  }
  return pairs;
}

/// Commas and semicolons separate words too, unless more lines are pairs when they belong to names.
std::vector<WordLine> split_lines(std::string_view text, const std::string& file) {
  const auto pairs_in = [](const std::vector<WordLine>& lines) {
    return std::ranges::count_if(lines,
                                 [](const WordLine& line) { return line.words.size() == 2; });
  };
  std::vector<WordLine> words = split_word_lines(text, file);
  std::vector<WordLine> cells = split_word_lines(text, file, ",;");
  return pairs_in(words) > pairs_in(cells) ? words : cells;
}

/// The order that a comment above the first pair gives, such as `# old new` or `# source ->
/// target`.
std::optional<Columns> columns_in_comment(std::span<const std::string_view> lines) {
  for (const std::string_view line : lines) {
    if (!says_nothing(line)) break;
    std::vector<std::string> words;
    std::string comment(without_comment_mark(line));
    std::ranges::replace_if(comment, [](char c) { return contains(",;\t", {&c, 1}); }, ' ');
    for (const std::string_view word : split(comment, ' ')) {
      if (!word.empty() && word != "->" && word != "name") words.emplace_back(word);
    }
    if (const auto columns = words.size() == 2 ? columns_titled(words) : std::nullopt)
      return columns;
  }
  return std::nullopt;
}

std::vector<NamePair> read_lines(std::string_view text, const std::string& file) {
  std::vector<NamePair> pairs;
  std::optional<Columns> titled = columns_in_comment(split(text, '\n'));
  bool has_header = false;
  for (WordLine& line : split_lines(text, file)) {
    if (line.words.size() != 2) {
      throw invalid_argument(
          "a line of a map is `target_name source_name`, but this one has {}. Put quotes around a "
          "name with spaces. A table with more columns needs a header with `target` and `source`",
          counted(line.words.size(), "word"))
          .in_file(line.location);
    }
    if (pairs.empty() && !has_header) {
      // Other titles, such as `new` and `old`, might be the names of tensors.
      const std::set titles{title_of(line.words[0]), title_of(line.words[1])};
      has_header = titles == std::set<std::string>{"source", "target"};
      if (has_header) {
        titled = columns_titled(line.words);
        continue;
      }
    }
    const Columns columns = titled.value_or(Columns{0, 1, 2});
    pairs.push_back({std::move(line.words[columns.target]), std::move(line.words[columns.source]),
                     std::move(line.location)});
  }
  return pairs;
}

}  // namespace

std::vector<NamePair> read_name_map(const std::string& path) {
  if (!Path(path).exists() || Path(path).is_directory())
    throw not_found("there is no such map file").in_file(path);
  const std::string text = read_text(*Path(path).open());
  const std::vector<std::string_view> lines = split(text, '\n');
  const std::optional<Header> header = find_header(lines);
  // A comment may title the columns of lines that have only spaces between their names.
  const auto has_cells = [&](std::string_view line) {
    return says_nothing(line) || contains(line, {&header->separator, 1});
  };
  const bool is_table =
      header && (!says_nothing(lines[header->line]) || std::ranges::all_of(lines, has_cells));
  std::vector<NamePair> pairs =
      is_table ? read_table(lines, *header, path) : read_lines(text, path);
  if (pairs.empty()) throw invalid_argument("the map lists no names").in_file(path);
  return pairs;
}

}  // namespace tensorgraft
