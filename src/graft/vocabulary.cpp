#include "graft/vocabulary.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "containers/json.h"
#include "io/path.h"
#include "io/text_file.h"

namespace tensorgraft {
namespace {

/// The map of rows lies outside the memory budget.
constexpr std::int64_t most_rows = std::int64_t{1} << 31;

struct Token {
  std::int64_t id;
  std::string text;

  auto operator<=>(const Token&) const = default;
};

/// Every line is a token, a blank one too, with all its spaces.
std::vector<Token> tokens_in_lines(std::string_view text) {
  std::vector<std::string_view> lines = split(text, '\n');
  if (!lines.empty() && lines.back().empty()) lines.pop_back();
  // SentencePiece has a tab and a score after each token, and others have its id there.
  const bool has_numbers = std::ranges::all_of(lines, [](std::string_view line) {
    const std::size_t tab = line.find_last_not_of("0123456789+-.e");
    return tab < line.size() - 1 && line[tab] == '\t' && !line.empty();
  });
  std::vector<Token> tokens;
  tokens.reserve(lines.size());
  for (const std::string_view line : lines) {
    tokens.push_back(
        {std::ssize(tokens), std::string(has_numbers ? line.substr(0, line.rfind('\t')) : line)});
  }
  std::vector<std::int64_t> ids;
  std::vector<bool> is_taken(has_numbers ? lines.size() : 0);
  for (const std::string_view line : lines) {
    const std::optional<std::uint64_t> id = parse_unsigned(last_segment(line, '\t'));
    if (!id || *id >= is_taken.size() || is_taken[*id]) return tokens;
    is_taken[*id] = true;
    ids.push_back(static_cast<std::int64_t>(*id));
  }
  for (Token& token : tokens) token.id = ids[token.id];
  return tokens;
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
  if (lowercase(path.name()).ends_with(".json")) return Json::parse(text);
  try {
    // A list of tokens may well begin with "[PAD]", which is no JSON.
    if (text.starts_with('{') || text.starts_with('[')) return Json::parse(text);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return std::nullopt;
}

/// In the order of their ids.
std::vector<Token> read_vocabulary(const Path& path) {
  return within_file(path.text(), [&] {
    if (path.is_directory()) throw invalid_argument("it is a directory. Name the vocabulary in it");
    const std::string text = read_text(*path.open());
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
      if (token->id >= 0 && token->id < most_rows) continue;
      throw invalid_argument("{} has the id {}, which is no row", in_quotes(token->text),
                             token->id);
    }
    return tokens;
  });
}

}  // namespace

TokenMoves::TokenMoves(const std::string& old_path, const std::string& new_path) {
  const std::vector<Token> old_tokens = read_vocabulary(Path(old_path));
  const std::vector<Token> new_tokens = read_vocabulary(Path(new_path));
  old_size_ = old_tokens.back().id + 1;
  new_size_ = new_tokens.back().id + 1;
  // A token that is listed several times has its ids last to first, and they are taken in turn.
  std::unordered_map<std::string_view, std::vector<std::int64_t>> old_ids(old_tokens.size());
  for (const Token& token : std::views::reverse(old_tokens))
    old_ids[token.text].push_back(token.id);
  for (const Token& token : new_tokens) {
    const auto ids = old_ids.find(token.text);
    if (ids == old_ids.end() || (!moves_.empty() && moves_.back().first == token.id)) continue;
    moves_.emplace_back(token.id, ids->second.back());
    if (ids->second.size() > 1) ids->second.pop_back();
  }
  if (moves_.empty()) {
    throw invalid_argument("{} and {} have no token in common. They begin with {} and {}",
                           in_quotes(old_path), in_quotes(new_path),
                           in_quotes(old_tokens[0].text.substr(0, 60)),
                           in_quotes(new_tokens[0].text.substr(0, 60)));
  }
}

std::vector<std::int64_t> TokenMoves::old_rows(std::int64_t count) const {
  if (count > most_rows)
    throw limit_exceeded("{} are too many to move by token", counted(count, "row"));
  std::vector<std::int64_t> rows(count, -1);
  for (const auto& [new_id, old_id] : moves_) rows[new_id] = old_id;
  return rows;
}

std::optional<std::size_t> TokenMoves::axis_in(const Shape& from, const Shape& to,
                                               bool may_resize) const {
  std::optional<std::size_t> best;
  constexpr std::int64_t most_padding = 256;
  std::int64_t least_spare = most_rows;
  for (std::size_t axis = 0; from.size() == to.size() && axis < from.size(); ++axis) {
    if (from[axis] < old_size_ || to[axis] < new_size_) continue;
    Shape moved = from;
    moved[axis] = to[axis];
    // An axis that the vocabularies neither fill nor change is more likely a width, unless first.
    const std::int64_t spare = (from[axis] - old_size_) + (to[axis] - new_size_);
    const bool is_width = axis > 0 && spare > 0 && from[axis] == to[axis];
    const bool is_too_long = spare > std::max(most_padding, 2 * (old_size_ + new_size_));
    if ((moved != to && !may_resize) || is_too_long || spare >= least_spare) continue;
    // A width that fits better than the first axis leaves it open which has the tokens.
    best = is_width ? std::nullopt : std::optional(axis);
    least_spare = spare;
  }
  return best;
}

}  // namespace tensorgraft
