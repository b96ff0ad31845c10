#include "codec/vocabulary_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

using Cells = std::vector<std::string>;
using TextLines = std::vector<std::string_view>;

constexpr auto token_titles = std::to_array<std::string_view>(
    {"token", "tokens", "word", "words", "piece", "term", "vocab", "vocabulary", "key", "raw_id"});
constexpr auto row_titles =
    std::to_array<std::string_view>({"row", "row_id", "row_index", "row_number", "index", "idx",
                                     "token_id", "vocab_id", "vocab_index"});
constexpr auto score_titles = std::to_array<std::string_view>(
    {"score", "count", "counts", "cnt", "freq", "frequency", "weight", "n"});

std::string column_title(std::string_view cell) {
  std::string title = lowercase(trimmed(cell.starts_with('#') ? cell.substr(1) : cell));
  std::ranges::replace(title, ' ', '_');
  return title == "unnamed:_0" ? "" : title;
}

bool is_title(std::string_view cell) {
  const std::string title = column_title(cell);
  return is_token_title(cell) || is_among(title, row_titles) || is_among(title, score_titles);
}

/// A score may be minus infinity, but NaN and infinity stand for a lost id.
std::optional<double> number_in_cell(std::string_view cell) {
  const std::optional<double> number = parse_real(trimmed(cell));
  return number && (std::isnan(*number) || *number == HUGE_VAL) ? std::nullopt : number;
}

bool is_number(std::string_view cell) { return number_in_cell(cell).has_value(); }

/// The rows of a file, by column. A short row has empty cells.
struct CellTable {
  Cells header;
  std::vector<StringList> columns;
  /// For each row: its line, from 1.
  std::vector<std::size_t> lines;

  void add(Cells cells, std::size_t line) {
    while (!cells.empty() && trimmed(cells.back()).empty()) cells.pop_back();
    if (cells.empty()) return;
    const bool has_number = std::ranges::any_of(cells, is_number);
    // Above a header there may be a title.
    if (!has_number && cells.size() > 1 && header.empty() && columns.size() <= 1 &&
        std::ranges::any_of(cells, is_title)) {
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

  /// A first row is a header too if it has a word above a column of numbers.
  void find_untitled_header() {
    const auto is_titled = [](const StringList& column) {
      return !is_number(column[0]) && std::ranges::all_of(column.all(1), is_number);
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
};

/// As a spreadsheet or a CSV library saves it. Empty when quotes in a file of tabs are part of its
/// tokens.
std::optional<CellTable> quoted_table(const TextLines& lines, char separator) {
  CellTable table;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (trimmed(lines[at]).empty() || (at == 0 && lines[at].starts_with("sep="))) continue;
    if (!contains(lines[at], "\"")) {
      const TextLines cells = split(lines[at], separator);
      table.add({cells.begin(), cells.end()}, at + 1);
      continue;
    }
    const std::span rest = std::span(lines).subspan(at, separator == '\t' ? 1 : lines.size() - at);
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

/// SentencePiece writes the line ends within a token as they are, so a line that starts with its
/// tab ends a token of the lines before it.
CellTable unquoted_table(std::string_view text) {
  const TextLines lines = split(text, contains(text, "\n") ? '\n' : '\r');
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
      const TextLines cells = split(line, '\t');
      table.add({cells.begin(), cells.end()}, at + 1);
    }
  }
  return table;
}

/// Each line is another token and a number, with a space between, as in Kaldi's tables.
std::optional<CellTable> spaced_table(const TextLines& lines, bool starts_with_number) {
  CellTable table;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const std::string_view line = lines[at].substr(0, lines[at].find_last_not_of(" \t") + 1);
    const std::size_t space = starts_with_number ? line.find(' ') : line.rfind(' ');
    if (line.empty()) continue;
    if (space == std::string_view::npos) return std::nullopt;
    Cells cells{std::string(line.substr(0, space)), std::string(line.substr(space + 1))};
    if (!is_number(cells[starts_with_number ? 0 : 1]) &&
        (at > 0 || !std::ranges::all_of(cells, is_title)))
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

/// As a column of genres does. The first rows show it.
bool repeats_often(const StringList& cells) {
  const std::size_t count = std::min<std::size_t>(cells.size(), 1000);
  StringTable distinct;
  for (std::size_t i = 0; i < count; ++i) distinct.add(cells[i]);
  return 10 * distinct.size() < 9 * count;
}

/// Empty unless each cell is an int64, digit by digit.
std::vector<std::int64_t> integers_in(const StringList& cells) {
  std::vector<std::int64_t> integers;
  for (const std::string_view cell : cells.all()) {
    const std::string_view text = trimmed(cell);
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, integers.emplace_back());
    if (error != std::errc() || end != last) return {};
  }
  return integers;
}

/// What the numbers of one column can be.
struct NumberColumn {
  NumberColumn(const CellTable& table, std::size_t column, TokenIds kind) : index(column) {
    std::vector<double> numbers;
    for (const std::string_view cell : table.columns[column].all())
      numbers.push_back(number_in_cell(cell).value_or(0));
    falls = numbers.size() > 1 && std::ranges::is_sorted(numbers, std::greater());
    const auto is_row = [](double number) {
      return number >= 0 && number < static_cast<double>(most_token_rows) &&
             std::floor(number) == number;
    };
    const bool are_rows = std::ranges::all_of(numbers, is_row);
    if (are_rows) {
      for (const double number : numbers) ids.push_back(static_cast<std::int64_t>(number));
    } else if (kind == TokenIds::keys) {
      ids = integers_in(table.columns[column]);
    }
    std::vector<std::int64_t> sorted = ids;
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      repeated = *twice;
    if (!are_rows) return;
    const std::size_t distinct = std::ranges::unique(sorted).begin() - sorted.begin();
    is_dense = sorted[distinct - 1] < 2 * std::ssize(ids) && 10 * distinct >= 9 * ids.size();
    is_whole_range = !repeated && sorted.back() + 1 == std::ssize(ids);
    counts_lines = !repeated && std::ranges::is_sorted(ids) && ids[0] <= 1 &&
                   ids.back() - ids[0] + 1 == std::ssize(ids);
  }

  bool can_be_ids() const { return !ids.empty() && !repeated; }

  std::size_t index;
  /// Empty unless all are whole numbers that an id can be.
  std::vector<std::int64_t> ids;
  std::optional<std::int64_t> repeated;
  /// As scores and counts do.
  bool falls;
  bool is_dense = false;
  bool is_whole_range = false;
  /// It goes up by one with each line, from 0 or 1.
  bool counts_lines = false;
};

/// Works out which columns may hold the tokens, and which their rows.
class ColumnReader {
 public:
  ColumnReader(CellTable table, TokenIds ids) : table_(std::move(table)) {
    table_.find_untitled_header();
    for (const std::string& cell : table_.header) titles_.push_back(column_title(cell));
    titles_.resize(table_.columns.size());
    for (std::size_t i = 0; i < table_.columns.size(); ++i) {
      const auto cells = table_.columns[i].all();
      const std::size_t numbers = std::ranges::count_if(cells, is_number);
      if (numbers == cells.size()) numbers_.emplace_back(table_, i, ids);
      if (numbers < cells.size() &&
          (2 * numbers > cells.size() || is_among(titles_[i], row_titles)))
        holed_ = i;
    }
  }

  /// Empty when it has neither numbers nor titles, and so is a list of tokens that hold the
  /// separator.
  std::vector<VocabularyReading> readings(bool may_have_scores) {
    if (table_.columns.size() < 2 && table_.header.empty()) return {};
    if (holed_ && (numbers_.empty() || is_among(titles_[*holed_], row_titles))) {
      const auto cells = table_.columns[*holed_].all();
      throw invalid_argument(
          "line {} lacks the number that the other lines have. Put double quotes around a token "
          "that holds the separator",
          table_.lines[std::ranges::find_if_not(cells, is_number) - cells.begin()]);
    }
    if (table_.lines.empty() || (numbers_.empty() && table_.header.empty())) return {};

    const std::vector<const NumberColumn*> stated = stated_id_columns();
    std::vector<VocabularyReading> found;
    bool has_sure_ids = !stated.empty();
    // A column `index` may only number the lines, beside another that has the rows.
    const bool may_have_others = std::ranges::all_of(stated, &NumberColumn::counts_lines);
    for (const NumberColumn& column : numbers_) {
      const std::string& title = titles_[column.index];
      const bool is_stated = std::ranges::count(stated, &column) > 0;
      const bool may_be_ids = stated.empty() || (may_have_others && column.is_dense);
      if (!is_stated && (!may_be_ids || is_among(title, score_titles) ||
                         is_among(title, token_titles) || is_line_number(column)))
        continue;
      const std::optional<std::size_t> tokens = token_column(column.index);
      if (is_stated || (column.is_dense && !column.falls && numbers_.size() == 1))
        require_ids(column);
      if (!tokens || !column.can_be_ids()) continue;
      found.push_back(reading(*tokens, &column));
      has_sure_ids |=
          column.is_whole_range ||
          (!column.falls && (column.is_dense || (numbers_.size() == 1 && title.empty())));
    }
    const std::optional<std::size_t> tokens = token_column(std::nullopt);
    if (!has_sure_ids && tokens && may_have_scores) found.push_back(reading(*tokens, nullptr));
    if (!may_have_scores && !has_sure_ids) found.clear();
    return found;
  }

 private:
  /// pandas and R put one in front, without a title. That of a pandas series starts at 0.
  bool is_line_number(const NumberColumn& column) const {
    return column.counts_lines && column.index == 0 && !table_.header.empty() &&
           titles_[0].empty() && (column.ids[0] == 0 || titles_.back() != "0");
  }

  /// A column `id` has the rows only beside tokens that are no numbers, or that have a title of
  /// theirs.
  std::vector<const NumberColumn*> stated_id_columns() const {
    std::vector<const NumberColumn*> stated;
    for (const NumberColumn& column : numbers_) {
      if (is_among(titles_[column.index], row_titles)) stated.push_back(&column);
    }
    for (const NumberColumn& column : numbers_) {
      const std::optional<std::size_t> tokens =
          titles_[column.index] == "id" ? token_column(column.index) : std::nullopt;
      if (tokens && is_among(titles_[*tokens], token_titles)) stated.push_back(&column);
    }
    return stated;
  }

  void require_ids(const NumberColumn& column) const {
    if (column.ids.empty())
      throw invalid_argument("column {} has numbers that are no rows", column.index + 1);
    if (!column.repeated) return;
    const auto second = std::find(std::ranges::find(column.ids, *column.repeated) + 1,
                                  column.ids.end(), *column.repeated);
    throw invalid_argument("line {} repeats the id {}", table_.lines[second - column.ids.begin()],
                           *column.repeated);
  }

  /// The column with a token's title; or else the first other one, and without a header one of
  /// words before one of numbers.
  std::optional<std::size_t> token_column(std::optional<std::size_t> ids) const {
    std::optional<std::size_t> best;
    int best_rank = 0;
    for (std::size_t i = 0; i < titles_.size(); ++i) {
      const std::string& title = titles_[i];
      const auto numbers = std::ranges::find(numbers_, i, &NumberColumn::index);
      const bool is_numeric = numbers != numbers_.end();
      if (i == ids || is_among(title, row_titles) || is_among(title, score_titles)) continue;
      if (is_numeric ? numbers->repeated || is_line_number(*numbers)
                     : titles_.size() > 2 && repeats_often(table_.columns[i]))
        continue;
      const int rank = is_among(title, token_titles)
                           ? 3
                           : 1 + static_cast<int>(!is_numeric || title.ends_with("id"));
      if (rank > best_rank) best = i;
      best_rank = std::max(rank, best_rank);
    }
    return best;
  }

  VocabularyReading reading(std::size_t column, const NumberColumn* ids) const {
    const StringList& cells = table_.columns[column];
    const auto all = [&](const auto& holds) { return std::ranges::all_of(cells.all(), holds); };
    const bool are_padded = all([](std::string_view cell) { return cell.starts_with(' '); }) ||
                            all([](std::string_view cell) { return cell.ends_with(' '); }) ||
                            all(is_number);
    VocabularyReading vocabulary{{}, ids != nullptr, formatted("tokens in column {}", column + 1)};
    vocabulary.reading += ids != nullptr ? formatted(" and their rows in column {}", ids->index + 1)
                                         : ", in the order of their rows";
    for (std::size_t i = 0; i < cells.size(); ++i) {
      vocabulary.tokens.add({ids != nullptr ? ids->ids[i] : static_cast<std::int64_t>(i),
                             are_padded ? trimmed(cells[i]) : cells[i]});
    }
    return vocabulary;
  }

  CellTable table_;
  Cells titles_;
  std::vector<NumberColumn> numbers_;
  /// A column of numbers in which some are missing.
  std::optional<std::size_t> holed_;
};

}  // namespace

bool is_token_title(std::string_view cell) {
  constexpr auto others = std::to_array<std::string_view>(
      {"id", "sku", "item", "name", "value", "label", "feature", "category"});
  const std::string title = column_title(cell);
  return is_among(title, token_titles) || is_among(title, others) || title.ends_with("_id") ||
         title.ends_with("_ids") || trimmed(cell).ends_with("Id");
}

std::vector<VocabularyReading> read_vocabulary_table(std::string_view text, TokenIds ids) {
  const std::string plain = with_plain_line_ends(std::string(text));
  const auto count_with = [&](std::string_view part) {
    std::ptrdiff_t count = 0;
    if (!contains(plain, part)) return count;
    for_each_line(plain, [&](std::string_view line) {
      count += contains(line, part) && !trimmed(line).empty() ? 1 : 0;
    });
    return count;
  };
  const std::ptrdiff_t filled = count_with("");
  for (const char separator : {'\t', ';', ',', '|'}) {
    if (2 * count_with({&separator, 1}) <= filled) continue;
    const bool is_raw = separator == '\t' && (contains(text, "\n\t") || contains(text, "\r\t"));
    std::optional<CellTable> table =
        is_raw ? std::nullopt : quoted_table(split(plain, '\n'), separator);
    std::vector<VocabularyReading> found =
        ColumnReader(table ? std::move(*table) : unquoted_table(text), ids).readings(true);
    if (!found.empty()) return found;
  }
  for (const bool starts_with_number : {false, true}) {
    std::optional<CellTable> table = count_with(" ") == filled
                                         ? spaced_table(split(plain, '\n'), starts_with_number)
                                         : std::nullopt;
    if (!table) continue;
    const std::size_t line = table->lines[0];
    std::vector<VocabularyReading> found = ColumnReader(std::move(*table), ids).readings(false);
    if (!found.empty() || starts_with_number) return found;
    // Such as fairseq's, whose rows come after special tokens that it does not list.
    throw invalid_argument(
        "line {} and all others end in a space and a number that is no id, so a token's row is not "
        "known. List every row's token alone, or with its id",
        line);
  }
  return {};
}

}  // namespace tensorgraft
