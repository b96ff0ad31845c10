#include "codec/vocabulary_file.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "codec/column_titles.h"
#include "codec/json.h"
#include "codec/text_file.h"
#include "codec/vocabulary_table.h"

namespace tensorgraft {
namespace {

bool is_blank(std::string_view line) { return trimmed(line).empty(); }

std::string_view without_trailing_space(std::string_view line) {
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

/// Every line is a token, a blank one too, with its spaces; but not what an editor adds, which is
/// blank lines at the end and spaces after every line. A list of characters may end with the space.
Tokens tokens_in_list(std::string_view text) {
  Tokens tokens;
  for (;;) {
    const std::string_view last = text.substr(text.rfind('\n') + 1);
    if (!is_blank(last) || last == " ") break;
    if (last.size() == text.size()) return tokens;
    text.remove_suffix(last.size() + 1);
  }
  std::size_t count = 0;
  bool are_padded = true;
  for_each_line(text, [&](std::string_view line) {
    ++count;
    are_padded = are_padded && (line.empty() || without_trailing_space(line) != line);
  });
  tokens.reserve(count, text.size());
  for_each_line(text, [&](std::string_view line) {
    tokens.add(are_padded ? without_trailing_space(line) : line);
  });
  return tokens;
}

/// A spreadsheet puts quotes around a cell that holds a comma or a quote, and some around all.
Tokens unquoted(Tokens tokens, bool is_csv) {
  const auto is_quoted = [](std::string_view text) {
    return text.size() > 1 && text.starts_with('"') && text.ends_with('"');
  };
  const auto lines = tokens.texts().all();
  if (!(is_csv ? std::ranges::any_of(lines, is_quoted) : std::ranges::all_of(lines, is_quoted)))
    return tokens;
  Tokens plain;
  for (const std::string_view line : lines) {
    const TableRow row =
        is_quoted(line) ? first_table_row({&line, 1}, ',', Spaces::kept) : TableRow();
    plain.add(row.cells.size() == 1 && !row.has_stray_quote ? std::string_view(row.cells[0])
                                                            : line);
  }
  return plain;
}

/// Whether the first token is a usual title, or a plain word above tokens that all have digits.
/// pandas titles a column that has no name "0".
bool may_start_with_header(const StringList& texts) {
  if (texts.size() < 2) return false;
  const std::string first = lowercase(texts[0]);
  const auto has_digit = [](std::string_view text) { return std::ranges::any_of(text, is_digit); };
  if (first == "0")
    return !has_digit(texts[1]) || std::ranges::count(texts.all(), std::string_view("0")) > 1;
  const bool is_special = first.empty() || first[0] == '<' || first[0] == '[' ||
                          contains(first, "unk") || contains(first, "oov") ||
                          contains(first, "pad");
  return is_token_title(texts[0]) || first.starts_with("# ") ||
         (!is_special && !has_digit(texts[0]) && std::ranges::all_of(texts.all(1), has_digit));
}

std::vector<VocabularyReading> readings_of_list(std::string text, bool is_csv) {
  std::vector<VocabularyReading> readings(1);
  readings[0].tokens = tokens_in_list(with_plain_line_ends(std::move(text)));
  readings[0].tokens = unquoted(std::move(readings[0].tokens), is_csv);
  const StringList& texts = readings[0].tokens.texts();
  if (!may_start_with_header(texts)) return readings;
  VocabularyReading below{{}, false, formatted("the header {}", in_quotes(texts[0]))};
  for (const std::string_view token : texts.all(1)) below.tokens.add(token);
  readings[0].reading = formatted("{} as its first token", in_quotes(texts[0]));
  if (texts[0].starts_with("# ")) readings.clear();
  readings.push_back(std::move(below));
  return readings;
}

/// Token to id; or a list of tokens, each perhaps with its score; or a tokenizer that holds either.
Tokens tokens_in_json(const Json& json) {
  Tokens tokens;
  if (json.type() == Json::Type::array) {
    for (const Json& item : json.array()) {
      const bool is_pair = item.type() == Json::Type::array && !item.array().empty();
      tokens.add((is_pair ? item.array()[0] : item).string());
    }
    return tokens;
  }
  const Json* model = json.find("model");
  if (model == nullptr || model->type() != Json::Type::object) {
    for (const Json& item : json.object()) tokens.add({item.integer(), item.key()});
    return tokens;
  }
  tokens = tokens_in_json(model->at("vocab"));
  if (const Json* added = json.find("added_tokens")) {
    for (const Json& item : added->array())
      tokens.add({item.at("id").integer(), item.at("content").string()});
  }
  return tokens;
}

/// An object whose keys are numbers may as well lead from each row to its token.
std::vector<VocabularyReading> readings_of_json(const Json& json) {
  const bool is_object = json.type() == Json::Type::object;
  const auto is_keyed_by_row = [](const Json& item) {
    return std::cmp_less(parse_unsigned(item.key()).value_or(most_token_rows), most_token_rows);
  };
  if (!is_object || json.object().empty() || !std::ranges::all_of(json.object(), is_keyed_by_row))
    return {{tokens_in_json(json), is_object}};
  VocabularyReading by_row{{}, true, "each row before its token"};
  for (const Json& item : json.object()) {
    by_row.tokens.add(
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

std::optional<std::string_view> Tokens::in_other_encoding() const {
  for (const std::string_view text : texts_.all()) {
    if (!is_utf8(text)) return text;
  }
  return std::nullopt;
}

void Tokens::add(Token token) {
  if (!ids_.empty() || std::cmp_not_equal(token.id, size())) {
    while (ids_.size() < size()) ids_.push_back(std::ssize(ids_));
    ids_.push_back(token.id);
  }
  texts_.add(token.text);
}

void Tokens::sort() {
  if (std::ranges::adjacent_find(ids_, std::greater_equal()) == ids_.end()) return;
  std::vector<Token> tokens;
  tokens.reserve(size());
  for (std::size_t i = 0; i < size(); ++i) tokens.push_back((*this)[i]);
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  Tokens sorted;
  for (const Token& token : tokens) sorted.add(token);
  *this = std::move(sorted);
}

void put_in_order(Tokens& tokens, TokenIds ids) {
  tokens.sort();
  if (tokens.empty()) throw invalid_argument("the vocabulary has no tokens");
  for (const Token& token : {tokens.front(), tokens.back()}) {
    if (ids == TokenIds::keys || (token.id >= 0 && token.id < most_token_rows)) continue;
    throw invalid_argument("{} has the id {}, which is no row", in_quotes(token.text), token.id);
  }
}

std::vector<VocabularyReading> read_vocabulary(const Path& path, TokenIds ids) {
  return within_file(path.text(), [&] {
    if (path.is_directory()) throw invalid_argument("it is a directory. Name the vocabulary in it");
    std::string text = read_characters(*path.open());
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
      readings = readings_of_list(std::move(text), lowercase(path.name()).ends_with(".csv"));
    for (VocabularyReading& reading : readings) put_in_order(reading.tokens, ids);
    readings.erase(std::ranges::unique(readings, {}, &VocabularyReading::tokens).begin(),
                   readings.end());
    return readings;
  });
}

}  // namespace tensorgraft
