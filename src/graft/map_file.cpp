// Reads a map: lines of two words, or a spreadsheet's table whose header names the columns.

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "base/text.h"
#include "io/path.h"
#include "io/text_file.h"
#include "tensorgraft/graft.h"

namespace tensorgraft {
namespace {

/// "Target name" is "target".
std::string title_of(std::string_view cell) {
  std::string title = lowercase(cell);
  if (title.ends_with("_name") || title.ends_with(" name")) title.resize(title.size() - 5);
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
  char separator;
  std::size_t target;
  std::size_t source;
};

std::optional<Columns> columns_in(std::string_view header) {
  for (const char separator : {',', ';', '\t'}) {
    const std::vector<std::string> cells = split_cells(header, separator);
    const auto target = column_titled(cells, {"target", "new", "to", "model"});
    const auto source = column_titled(cells, {"source", "old", "from", "checkpoint", "ckpt"});
    if (target && source) return Columns{separator, *target, *source};
  }
  return std::nullopt;
}

/// Empty unless the text starts with a header.
std::optional<std::vector<NamePair>> read_table(std::string_view text, const std::string& file) {
  std::optional<Columns> columns;
  std::vector<NamePair> pairs;
  std::size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const bool is_blank = line.find_first_not_of(" \t,;") == std::string_view::npos;
    if (is_blank || trimmed(line).starts_with('#') || line.starts_with("sep=")) continue;
    if (!columns) {
      columns = columns_in(line);
      if (!columns) return std::nullopt;
      continue;
    }
    std::vector<std::string> cells = split_cells(line, columns->separator);
    cells.resize(std::max(columns->target, columns->source) + 1);
    pairs.push_back(
        {cells[columns->target], cells[columns->source], formatted("{}:{}", file, number)});
    if (pairs.back().target.empty() || pairs.back().source.empty()) {
      throw invalid_argument("this row needs both a target and a source")
          .in_file(pairs.back().location);
    }
  }
  return pairs;
}

/// Commas and semicolons part words too, unless it is names that hold them.
std::vector<WordLine> split_lines(std::string_view text, const std::string& file) {
  const auto pairs_in = [](const std::vector<WordLine>& lines) {
    return std::ranges::count_if(lines,
                                 [](const WordLine& line) { return line.words.size() == 2; });
  };
  std::vector<WordLine> words = split_word_lines(text, file);
  std::vector<WordLine> cells = split_word_lines(text, file, ",;");
  return pairs_in(words) > pairs_in(cells) ? words : cells;
}

std::vector<NamePair> read_lines(std::string_view text, const std::string& file) {
  std::vector<NamePair> pairs;
  for (WordLine& line : split_lines(text, file)) {
    if (line.words.size() != 2) {
      throw invalid_argument(
          "a line of a map is `target_name source_name`, but this one has {}. Put quotes around a "
          "name with spaces. A table with more columns needs a header with `target` and `source`",
          counted(line.words.size(), "word"))
          .in_file(line.location);
    }
    if (pairs.empty() && title_of(line.words[0]) == "target" && title_of(line.words[1]) == "source")
      continue;
    pairs.push_back({std::move(line.words[0]), std::move(line.words[1]), std::move(line.location)});
  }
  return pairs;
}

}  // namespace

std::vector<NamePair> read_name_map(const std::string& path) {
  if (!Path(path).is_file()) throw not_found("there is no such map file").in_file(path);
  const std::string text = read_text(*Path(path).open());
  std::optional<std::vector<NamePair>> table = read_table(text, path);
  return table ? std::move(*table) : read_lines(text, path);
}

}  // namespace tensorgraft
