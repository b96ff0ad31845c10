#include "codec/vocabulary_file.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "base/text.h"
#include "codec/json.h"
#include "codec/text_file.h"
#include "codec/vocabulary_table.h"

namespace tensorgraft {
namespace {

using Lines = std::vector<std::string_view>;

bool is_blank(std::string_view line) { return trimmed(line).empty(); }

std::string_view without_trailing_space(std::string_view line) {
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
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

/// A spreadsheet puts quotes around a cell that holds a comma or a quote, and some around all.
void unquote(std::vector<Token>& tokens, bool is_csv) {
  const auto is_quoted = [](const Token& token) {
    return token.text.size() > 1 && token.text.starts_with('"') && token.text.ends_with('"');
  };
  if (!is_csv && !std::ranges::all_of(tokens, is_quoted)) return;
  for (Token& token : tokens) {
    const std::string_view line = token.text;
    TableRow row = is_quoted(token) ? first_table_row({&line, 1}, ',', Spaces::kept) : TableRow();
    if (row.cells.size() == 1 && !row.has_stray_quote) token.text = std::move(row.cells[0]);
  }
}

/// Whether the first token is a usual title, or a plain word above tokens that all have digits.
/// pandas titles a column that has no name "0".
bool may_start_with_header(std::span<const Token> tokens) {
  if (tokens.size() < 2) return false;
  const std::string first = lowercase(tokens[0].text);
  const auto has_digit = [](const Token& token) {
    return std::ranges::any_of(token.text, is_digit);
  };
  if (first == "0")
    return !has_digit(tokens[1]) || std::ranges::count(tokens, "0", &Token::text) > 1;
  const bool is_special = first.empty() || first[0] == '<' || first[0] == '[' ||
                          contains(first, "unk") || contains(first, "oov") ||
                          contains(first, "pad");
  return is_token_title(tokens[0].text) || first.starts_with("# ") ||
         (!is_special && !has_digit(tokens[0]) &&
          std::ranges::all_of(tokens.subspan(1), has_digit));
}

std::vector<VocabularyReading> readings_of_list(std::string_view text, bool is_csv) {
  const std::string plain = with_plain_line_ends(text);
  std::vector<VocabularyReading> readings(1);
  std::vector<Token>& tokens = readings[0].tokens = tokens_in_list(split(plain, '\n'));
  unquote(tokens, is_csv);
  if (!may_start_with_header(tokens)) return readings;
  VocabularyReading below{{tokens.begin() + 1, tokens.end()},
                          false,
                          formatted("the header {}", in_quotes(tokens[0].text))};
  for (Token& token : below.tokens) --token.id;
  if (tokens[0].text.starts_with("# ")) return {std::move(below)};
  readings[0].reading = formatted("{} as its first token", in_quotes(tokens[0].text));
  readings.push_back(std::move(below));
  return readings;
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

/// An object whose keys are numbers may as well lead from each row to its token.
std::vector<VocabularyReading> readings_of_json(const Json& json) {
  const bool is_object = json.type() == Json::Type::object;
  const auto has_numbers = [](const Json& item) {
    return parse_unsigned(item.key()) < std::optional<std::uint64_t>(most_token_rows) &&
           parse_unsigned(item.key());
  };
  if (!is_object || json.object().empty() || !std::ranges::all_of(json.object(), has_numbers))
    return {{tokens_in_json(json), is_object}};
  VocabularyReading by_row{{}, true, "each row before its token"};
  for (const Json& item : json.object()) {
    by_row.tokens.push_back(
        {static_cast<std::int64_t>(parse_unsigned(item.key()).value_or(0)),
         item.type() == Json::Type::string ? item.string() : std::to_string(item.integer())});
  }
  const auto is_row = [](const Json& item) {
    return item.type() == Json::Type::integer && item.integer() >= 0 &&
           item.integer() < most_token_rows;
  };
  if (!std::ranges::all_of(json.object(), is_row)) return {std::move(by_row)};
  return {{tokens_in_json(json), true, "each token before its row"}, std::move(by_row)};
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

void put_in_order(std::vector<Token>& tokens, TokenIds ids) {
  if (!std::ranges::is_sorted(tokens)) std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  if (tokens.empty()) throw invalid_argument("the vocabulary has no tokens");
  for (const Token* token : {&tokens.front(), &tokens.back()}) {
    if (ids == TokenIds::keys || (token->id >= 0 && token->id < most_token_rows)) continue;
    throw invalid_argument("{} has the id {}, which is no row", in_quotes(token->text), token->id);
  }
}

std::vector<VocabularyReading> read_vocabulary(const Path& path, TokenIds ids) {
  return within_file(path.text(), [&] {
    if (path.is_directory()) throw invalid_argument("it is a directory. Name the vocabulary in it");
    const std::string text = read_characters(*path.open());
    const std::string_view head = std::string_view(text).substr(0, 32);
    if (text.starts_with('\n') && contains(head, std::string_view("\x15\0\0\0\0", 5)))
      throw unimplemented("it is a SentencePiece model. Give its .vocab file or tokenizer.json");
    if (std::ranges::count(std::string_view(text).substr(0, 1024), '\0') > 1)
      throw invalid_argument(
          "it is no text, or UTF-16 without a byte-order mark. Save it as UTF-8");

    std::vector<VocabularyReading> readings;
    if (const std::optional<Json> json = json_in(text, path)) readings = readings_of_json(*json);
    if (readings.empty()) readings = read_vocabulary_table(text, ids);
    if (readings.empty())
      readings = readings_of_list(text, lowercase(path.name()).ends_with(".csv"));
    for (VocabularyReading& reading : readings) put_in_order(reading.tokens, ids);
    readings.erase(std::ranges::unique(readings, {}, &VocabularyReading::tokens).begin(),
                   readings.end());
    return readings;
  });
}

}  // namespace tensorgraft
