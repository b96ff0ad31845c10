#include "graft/vocabulary_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "codec/json.h"
#include "codec/text_file.h"

namespace tensorgraft {
namespace {

using Lines = std::vector<std::string_view>;

bool is_blank(std::string_view line) { return trimmed(line).empty(); }

std::string_view without_trailing_space(std::string_view line) {
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

/// A token, and the id, score or count after it.
struct Row {
  std::string token;
  double number = 0;
  std::size_t line = 0;
};

std::optional<Row> row_in(std::string_view line, char separator) {
  line = without_trailing_space(line);
  const std::size_t at = line.rfind(separator);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view cell = trimmed(line.substr(at + 1));
  double number = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  if (error != std::errc() || end != cell.data() + cell.size()) return std::nullopt;
  // A score may be minus infinity, but NaN and infinity stand for a lost id.
  if (std::isnan(number) || number == HUGE_VAL) return std::nullopt;
  return Row{std::string(line.substr(0, at)), number};
}

bool is_header(std::string_view line) {
  constexpr std::array titles{"id", "token_id", "index", "score", "count", "freq", "frequency"};
  return contains(line, "\t") &&
         std::ranges::count(titles, lowercase(trimmed(last_segment(trimmed(line), '\t')))) > 0;
}

/// Empty unless most lines end in a tab and a number. SentencePiece writes the line ends within a
/// token as they are, so a line that starts with its tab ends a token of the lines before it.
std::vector<Row> rows_with_tabs(const Lines& lines) {
  const auto has_number = [](std::string_view line) { return row_in(line, '\t').has_value(); };
  const auto filled = std::ssize(lines) - std::ranges::count_if(lines, is_blank);
  if (2 * std::ranges::count_if(lines, has_number) <= filled) return {};

  std::vector<Row> rows;
  std::size_t next = 0;
  const auto skip_to = [&](std::size_t end) {
    for (; next < end; ++next) {
      const std::string_view line = lines[next];
      if (is_blank(line) || line.starts_with("# ") || (rows.empty() && is_header(line))) continue;
      throw invalid_argument("line {} lacks the tab and the number that the other lines end in",
                             next + 1);
    }
  };
  for (std::size_t at = 0; at < lines.size(); ++at) {
    std::optional<Row> row = row_in(lines[at], '\t');
    if (!row) continue;
    if (!row->token.empty()) skip_to(at);
    for (; next < at; ++next) {
      const bool is_crlf = lines[at].ends_with('\r') && lines[next].ends_with('\r');
      row->token.append(lines[next], 0, lines[next].size() - (is_crlf ? 1 : 0)) += '\n';
    }
    row->line = ++next;
    rows.push_back(std::move(*row));
  }
  skip_to(lines.size());
  if (std::ranges::all_of(rows, has_number, &Row::token)) {
    throw invalid_argument("line {} has several numbers. Keep only the token and its id",
                           rows[0].line);
  }
  return rows;
}

/// Empty unless each line is another token, a space and a number, as in Kaldi's tables.
std::vector<Row> rows_with_spaces(const Lines& lines) {
  std::vector<Row> rows;
  std::unordered_set<std::string> seen;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (is_blank(lines[at])) continue;
    std::optional<Row> row = row_in(lines[at], ' ');
    if (!row || !seen.insert(row->token).second) return {};
    row->line = at + 1;
    rows.push_back(std::move(*row));
  }
  return rows;
}

/// Ids are whole and distinct, and rise or lie close together. Scores and counts fall or repeat.
bool numbers_are_ids(const std::vector<Row>& rows) {
  std::unordered_set<std::int64_t> seen;
  const Row* repeat = nullptr;
  std::int64_t largest = 0;
  for (const Row& row : rows) {
    const bool is_row = row.number >= 0 && row.number < static_cast<double>(most_token_rows);
    const std::int64_t id = is_row ? static_cast<std::int64_t>(row.number) : -1;
    if (!is_row || static_cast<double>(id) != row.number) return false;
    if (!seen.insert(id).second && repeat == nullptr) repeat = &row;
    largest = std::max(largest, id);
  }
  const bool fall = std::ranges::is_sorted(rows, std::greater(), &Row::number);
  const bool are_close = largest < 2 * std::ssize(rows);
  if (repeat == nullptr) {
    if (fall) return largest < std::ssize(rows);
    return are_close || std::ranges::is_sorted(rows, {}, &Row::number);
  }
  if (fall || !are_close || 10 * seen.size() < 9 * rows.size()) return false;
  throw invalid_argument("line {} repeats the id {}", repeat->line,
                         static_cast<std::int64_t>(repeat->number));
}

std::vector<Token> tokens_in_rows(std::vector<Row> rows, bool have_ids) {
  std::vector<Token> tokens;
  tokens.reserve(rows.size());
  for (Row& row : rows) {
    tokens.push_back({have_ids ? static_cast<std::int64_t>(row.number) : std::ssize(tokens),
                      std::move(row.token)});
  }
  return tokens;
}

/// Every line is a token, a blank one too, with its spaces; but not what an editor adds, which is
/// blank lines at the end and spaces after every line. A list of characters may end with the space.
std::vector<Token> tokens_in_list(Lines lines) {
  while (!lines.empty() && is_blank(lines.back()) && lines.back() != " ") lines.pop_back();
  const bool are_padded = std::ranges::all_of(lines, [](std::string_view line) {
    return line.empty() || without_trailing_space(line) != line;
  });
  std::vector<Token> tokens;
  tokens.reserve(lines.size());
  for (const std::string_view line : lines) {
    tokens.push_back(
        {std::ssize(tokens), std::string(are_padded ? without_trailing_space(line) : line)});
  }
  return tokens;
}

/// `text` has its line ends as they were saved.
std::vector<Token> tokens_in_lines(std::string_view text) {
  std::vector<Row> rows = rows_with_tabs(split(text, contains(text, "\n") ? '\n' : '\r'));
  if (!rows.empty()) {
    const bool have_ids = numbers_are_ids(rows);
    return tokens_in_rows(std::move(rows), have_ids);
  }
  const std::string plain = with_plain_line_ends(text);
  Lines lines = split(plain, '\n');
  rows = rows_with_spaces(lines);
  if (rows.size() < 2) return tokens_in_list(std::move(lines));
  if (numbers_are_ids(rows)) return tokens_in_rows(std::move(rows), true);
  // Such as fairseq's, whose rows come after special tokens that it does not list.
  throw invalid_argument(
      "line {} and all others end in a space and a number that is no id, so a token's row is not "
      "known. List every row's token alone, or with its id",
      rows[0].line);
}

/// Token to id; or a list of tokens, each perhaps with its score; or a tokenizer that holds either.
std::vector<Token> tokens_in_json(const Json& json) {
  std::vector<Token> tokens;
  if (json.type() == Json::Type::array) {
    for (const Json& item : json.array()) {
      const bool is_pair = item.type() == Json::Type::array && !item.array().empty();
      tokens.push_back({std::ssize(tokens), (is_pair ? item.array()[0] : item).string()});
    }
    return tokens;
  }
  const Json* model = json.find("model");
  if (model == nullptr || model->type() != Json::Type::object) {
    for (const Json& item : json.object()) tokens.push_back({item.integer(), item.key()});
    return tokens;
  }
  tokens = tokens_in_json(model->at("vocab"));
  if (const Json* added = json.find("added_tokens")) {
    for (const Json& item : added->array())
      tokens.push_back({item.at("id").integer(), item.at("content").string()});
  }
  return tokens;
}

std::optional<Json> json_in(const std::string& text, const Path& path) {
  const std::string_view start = trimmed(text);
  const bool is_named_json = lowercase(path.name()).ends_with(".json");
  if (!is_named_json && !start.starts_with('{') && !start.starts_with('[')) return std::nullopt;
  try {
    return Json::parse(with_plain_line_ends(text));
  } catch (const Error&) {
    // A list of tokens may begin with [PAD], or with a lone bracket and a lone quote.
    const std::string_view next = is_named_json ? "" : trimmed(start.substr(1));
    if (is_named_json || (next.starts_with('"') && next.find('"', 1) < next.find_first_of("\r\n")))
      throw;
    return std::nullopt;
  }
}

}  // namespace

std::vector<Token> read_vocabulary(const Path& path) {
  return within_file(path.text(), [&] {
    if (path.is_directory()) throw invalid_argument("it is a directory. Name the vocabulary in it");
    const SourcePtr file = path.open();
    const std::string text = decode_characters(file->read_string(0, file->size()));
    if (text.starts_with('\n') &&
        contains(text.substr(0, 32), std::string_view("\x15\0\0\0\0", 5))) {
      throw unimplemented("it is a SentencePiece model. Give its .vocab file or tokenizer.json");
    }
    const std::optional<Json> json = json_in(text, path);
    std::vector<Token> tokens = json ? tokens_in_json(*json) : tokens_in_lines(text);
    std::ranges::sort(tokens);
    tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
    if (tokens.empty()) throw invalid_argument("the vocabulary has no tokens");
    for (const Token* token : {&tokens.front(), &tokens.back()}) {
      if (token->id >= 0 && token->id < most_token_rows) continue;
      throw invalid_argument("{} has the id {}, which is no row", in_quotes(token->text),
                             token->id);
    }
    return tokens;
  });
}

}  // namespace tensorgraft
