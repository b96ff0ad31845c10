#include <algorithm>
#include <cctype>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "edit/pattern.h"

namespace tensorgraft {
namespace {

using Kind = PatternToken::Kind;

constexpr std::string_view special = "{}*?,=\\";

/// Takes one character, or a backslash and the character that it escapes.
char take_character(std::string_view& text) {
  if (text.size() > 1 && text[0] == '\\' && contains(special, text.substr(1, 1)))
    text.remove_prefix(1);
  const char c = text[0];
  text.remove_prefix(1);
  return c;
}

bool take(std::string_view& text, std::string_view word) {
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

std::optional<std::int64_t> take_number(std::string_view& text) {
  constexpr std::size_t most_digits = 18;
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::optional<std::uint64_t> number = parse_unsigned(text.substr(0, digits));
  if (!number || digits > most_digits) return std::nullopt;
  text.remove_prefix(digits);
  return static_cast<std::int64_t>(*number);
}

/// `[N*]IDENTIFIER[+N|-N][:[N]..[N]]`
std::optional<PatternToken> number_token(std::string spelled) {
  std::erase(spelled, ' ');
  std::string_view text = spelled;
  PatternToken token{Kind::number};
  if (const std::optional<std::int64_t> scale = take_number(text)) {
    if (*scale == 0 || !take(text, "*")) return std::nullopt;
    token.scale = *scale;
  }
  while (!text.empty() &&
         (std::isalnum(static_cast<unsigned char>(text[0])) != 0 || text[0] == '_'))
    token.text += take_character(text);
  if (const bool adds = take(text, "+"); adds || take(text, "-")) {
    const std::optional<std::int64_t> shift = take_number(text);
    if (!shift) return std::nullopt;
    token.shift = adds ? *shift : -*shift;
  }
  if (take(text, ":")) {
    token.least = take_number(text).value_or(token.least);
    if (take(text, "..")) {
      token.most = take_number(text).value_or(token.most);
    } else {
      token.most = token.least;
    }
  }
  if (token.text.empty() || is_digit(token.text[0]) || !text.empty()) return std::nullopt;
  return token;
}

/// Takes what follows a `{`.
PatternToken take_braces(std::string_view& text, bool is_template) {
  const std::string_view all = text;
  PatternToken list{.kind = Kind::list, .items = {""}};
  while (!take(text, "}")) {
    if (text.empty() || text[0] == '{') {
      throw invalid_argument("a {{ is never closed. For the character itself, write \\{{");
    }
    std::string_view rest = text;
    const auto size = is_template && take(rest, "=") ? take_number(rest) : std::nullopt;
    if (size && (rest.starts_with(',') || rest.starts_with('}'))) {
      list.sizes.push_back(*size);
      text = rest;
    } else if (take(text, ",")) {
      list.items.emplace_back();
    } else {
      list.items.back() += take_character(text);
    }
  }
  const std::string written = in_quotes("{" + std::string(all.substr(0, all.size() - text.size())));
  if (!list.sizes.empty() && list.sizes.size() != list.items.size()) {
    throw invalid_argument("give a size to every item of {}, or to none", written);
  }
  if (list.items.size() > 1 || !list.sizes.empty()) return list;
  if (std::optional<PatternToken> number = number_token(list.items[0])) return *number;
  throw invalid_argument(
      "{} is neither a number such as {{i}}, {{i+1}} or {{i:2..5}}, nor a list such as {{q,k,v}}",
      written);
}

}  // namespace

std::string escape_pattern(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (contains(special, {&c, 1})) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::vector<PatternToken> parse_pattern(std::string_view text, bool is_template) {
  std::vector<PatternToken> tokens;
  while (!text.empty()) {
    if (take(text, "*")) {
      tokens.push_back({Kind::star});
    } else if (take(text, "?")) {
      tokens.push_back({Kind::character});
    } else if (take(text, "{")) {
      tokens.push_back(take_braces(text, is_template));
    } else if (text[0] == '}') {
      throw invalid_argument("a }} closes nothing. For the character itself, write \\}}");
    } else {
      if (tokens.empty() || tokens.back().kind != Kind::literal) tokens.push_back({Kind::literal});
      tokens.back().text += take_character(text);
    }
    if (tokens.size() > limits::nesting) {
      throw limit_exceeded("a pattern may have {} pieces", limits::nesting);
    }
  }
  return tokens;
}

}  // namespace tensorgraft
