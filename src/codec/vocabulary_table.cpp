#include "codec/vocabulary_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/cell_table.h"
#include "codec/column_titles.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

/// Whether over a tenth of the first cells are repeats, as in a column of genres. Tokens are
/// unique.
bool repeats_often(const StringList& cells) {
  const std::size_t count = std::min<std::size_t>(cells.size(), 1000);
  StringTable distinct;
  for (std::size_t i = 0; i < count; ++i) distinct.add(cells[i]);
  return 10 * distinct.size() < 9 * count;
}

/// Empty unless each cell is an int64. A double would round large keys.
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
  /// It never rises, as scores and counts mostly do not.
  bool falls;
  /// Nearly all numbers differ, and they lie below twice their count, as rows do.
  bool is_dense = false;
  /// It has each number from 0 to its length once.
  bool is_whole_range = false;
  /// It goes up by one with each line, from 0 or 1.
  bool counts_lines = false;
};

/// Works out which columns may hold the tokens, and which their rows.
class ColumnReader {
 public:
  ColumnReader(CellTable table, TokenIds ids) : table_(std::move(table)) {
    table_.infer_header();
    for (const std::string& cell : table_.header) titles_.push_back(column_title(cell));
    titles_.resize(table_.columns.size());
    for (std::size_t i = 0; i < table_.columns.size(); ++i) {
      const auto cells = table_.columns[i].all();
      const std::size_t numbers = std::ranges::count_if(cells, is_number_cell);
      if (numbers == cells.size()) numbers_.emplace_back(table_, i, ids);
      if (numbers < cells.size() &&
          (2 * numbers > cells.size() || is_among(titles_[i], row_titles)))
        gapped_ = i;
    }
  }

  /// Empty when it has neither numbers nor titles, and so is a list of tokens that hold the
  /// separator.
  std::vector<VocabularyReading> readings(bool may_have_scores) {
    if (table_.columns.size() < 2 && table_.header.empty()) return {};
    if (gapped_ && (numbers_.empty() || is_among(titles_[*gapped_], row_titles))) {
      const auto cells = table_.columns[*gapped_].all();
      throw invalid_argument(
          "line {} lacks the number that the other lines have. Put double quotes around a token "
          "that holds the separator",
          table_.lines[std::ranges::find_if_not(cells, is_number_cell) - cells.begin()]);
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
  /// Whether it is the untitled column of line numbers that pandas and R put in front. That of a
  /// pandas series starts at 0.
  bool is_line_number(const NumberColumn& column) const {
    return column.counts_lines && column.index == 0 && !table_.header.empty() &&
           titles_[0].empty() && (column.ids[0] == 0 || titles_.back() != "0");
  }

  /// The columns whose titles say that they hold the rows. `id` says so only beside a column with
  /// one of the `token_titles`.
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
                            all(is_number_cell);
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
  std::vector<std::string> titles_;
  std::vector<NumberColumn> numbers_;
  /// A column of numbers in which some are missing.
  std::optional<std::size_t> gapped_;
};

}  // namespace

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
