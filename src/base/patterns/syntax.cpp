#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/patterns/pattern.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

using Kind = PatternToken::Kind;

enum class Syntax : std::uint8_t { glob, pattern, name_template };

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

std::string take_identifier(std::string_view& text) {
  std::string identifier;
  while (!text.empty() &&
         (std::isalnum(static_cast<unsigned char>(text[0])) != 0 || text[0] == '_'))
    identifier += take_character(text);
  return identifier;
}

/// Takes `N` or `[N*]IDENTIFIER`, and adds it to the token's sum. False when it is neither, or the
/// sum has its like already.
bool take_term(std::string_view& text, std::int64_t sign, PatternToken& token) {
  const std::optional<std::int64_t> number = take_number(text);
  if (number && !take(text, "*")) return std::exchange(token.shift, sign * *number) == 0;
  const std::string identifier = take_identifier(text);
  if (number == 0 || identifier.empty() || is_digit(identifier[0]) ||
      std::ranges::count(token.terms, identifier, &PatternToken::Term::identifier) > 0)
    return false;
  token.terms.push_back({identifier, sign * number.value_or(1)});
  return true;
}

/// `[-]TERM[+TERM|-TERM]...[:[N]..[N]]`
std::optional<PatternToken> number_token(std::string spelled) {
  std::erase(spelled, ' ');
  std::string_view text = spelled;
  PatternToken token{Kind::number};
  for (bool subtracts = take(text, "-");;) {
    if (!take_term(text, subtracts ? -1 : 1, token) || token.terms.size() > limits::nesting)
      return std::nullopt;
    subtracts = take(text, "-");
    if (!subtracts && !take(text, "+")) break;
  }
  if (token.terms.empty()) return std::nullopt;
  token.text = token.terms[0].identifier;
  if (token.terms.size() > 1 && text.starts_with(':')) {
    throw invalid_argument(
        "{} has a range for several numbers. A range is for one, as in {{i:2..5}}",
        in_quotes("{" + spelled + "}"));
  }
  if (take(text, ":")) {
    token.least = take_number(text).value_or(token.least);
    if (take(text, "..")) {
      token.most = take_number(text).value_or(token.most);
    } else {
      token.most = token.least;
    }
  }
  if (!text.empty()) return std::nullopt;
  return token;
}

/// `N..M` as the list of those numbers. As in a shell, it may count down, and a leading zero at
/// either end pads them all.
std::optional<PatternToken> range_token(std::string_view spelled) {
  std::string_view text = spelled;
  const std::optional<std::int64_t> first = take_number(text);
  const std::string_view first_digits = spelled.substr(0, spelled.size() - text.size());
  if (!first || !take(text, "..")) return std::nullopt;
  const std::string_view last_digits = text;
  const std::optional<std::int64_t> last = take_number(text);
  if (!last || !text.empty()) return std::nullopt;
  const std::int64_t count = std::abs(*last - *first) + 1;
  if (std::cmp_greater(count, most_alternatives))
    throw limit_exceeded("a range may have {}", counted(most_alternatives, "number"));
  const auto is_padded = [](std::string_view digits) {
    return digits.size() > 1 && digits[0] == '0';
  };
  const std::size_t width = is_padded(first_digits) || is_padded(last_digits)
                                ? std::max(first_digits.size(), last_digits.size())
                                : 1;
  PatternToken range{.kind = Kind::list, .is_range = true};
  for (std::int64_t i = 0; i < count; ++i)
    range.items.push_back(formatted("{:0{}}", *first + (*first < *last ? i : -i), width));
  return range;
}

/// Takes what follows a `{`.
PatternToken take_braces(std::string_view& text, Syntax syntax) {
  const std::string_view all = text;
  PatternToken list{.kind = Kind::list, .items = {""}, .spellings = {""}};
  while (!take(text, "}")) {
    if (text.empty() || text[0] == '{') {
      throw invalid_argument("a {{ is never closed{}. For the character itself, write \\{{",
                             text.empty() ? "" : " before the next, and braces do not nest");
    }
    std::string_view rest = text;
    const auto size =
        syntax == Syntax::name_template && take(rest, "=") ? take_number(rest) : std::nullopt;
    if (size && (rest.starts_with(',') || rest.starts_with('}'))) {
      list.sizes.push_back(*size);
      text = rest;
    } else if (take(text, ",")) {
      list.items.emplace_back();
      list.spellings.emplace_back();
    } else {
      const char* start = text.data();
      list.items.back() += take_character(text);
      list.spellings.back().append(start, text.data());
    }
  }
  const std::string written = in_quotes("{" + std::string(all.substr(0, all.size() - text.size())));
  if (!list.sizes.empty() && list.sizes.size() != list.items.size()) {
    throw invalid_argument("give a size to every item of {}, or to none", written);
  }
  if (list.items.size() > 1 || !list.sizes.empty()) return list;
  if (std::optional<PatternToken> range = range_token(list.items[0])) return *range;
  if (syntax == Syntax::glob) {
    throw invalid_argument(
        "{} is neither a list such as {{q,k,v}} nor a range such as {{0..5}}. A glob captures "
        "nothing, so for any number write *",
        written);
  }
  if (std::optional<PatternToken> number = number_token(list.items[0])) return *number;
  throw invalid_argument(
      "{} is neither a number such as {{i}}, {{3*i+j+1}} or {{i:2..5}}, nor a list such as "
      "{{q,k,v}} or {{0..5}}",
      written);
}

std::vector<PatternToken> parse(std::string_view text, Syntax syntax) {
  const std::size_t length = text.size();
  std::vector<PatternToken> tokens;
  while (!text.empty()) {
    if (take(text, "*")) {
      tokens.push_back({Kind::star});
    } else if (take(text, "?")) {
      tokens.push_back({Kind::character});
    } else if (take(text, "{")) {
      const std::size_t start = length - text.size() - 1;
      PatternToken& token = tokens.emplace_back(take_braces(text, syntax));
      token.start = start;
      token.end = length - text.size();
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
  return parse(text, is_template ? Syntax::name_template : Syntax::pattern);
}

std::vector<PatternToken> parse_glob(std::string_view text) { return parse(text, Syntax::glob); }

}  // namespace tensorgraft
