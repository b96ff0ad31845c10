#include "edit/pattern.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

using TokenKind = PatternToken::Kind;

constexpr std::size_t nowhere = std::string_view::npos;

std::size_t character_length(std::string_view text) {
  return std::max<std::size_t>(utf8_length(text), 1);
}

/// The digits that a number token has for `value`.
std::string digits_of(const PatternToken& token, std::int64_t value) {
  std::int64_t number = 0;
  if (value < 0 || __builtin_mul_overflow(value, token.scale, &number) ||
      __builtin_add_overflow(number, token.shift, &number)) {
    throw invalid_argument("the number for {{{}}} is too large", token.text);
  }
  if (number < 0) {
    throw invalid_argument(
        "where {0} is {1}, the new name would hold the number {2}. Leave that one out, as with "
        "{{{0}:{3}..}}",
        token.text, value, number, (token.scale - 1 - token.shift) / token.scale);
  }
  return std::to_string(number);
}

}  // namespace

Pattern::Pattern(std::string_view text)
    : tokens_(parse_pattern(text, false)),
      is_repeated_(tokens_.size()),
      captures_(tokens_.size()),
      fails_from_(tokens_.size()) {
  for (const PatternToken& token : tokens_) {
    const auto first = std::ranges::find_if(tokens_, [&](const PatternToken& other) {
      return &other == &token || (other.kind == TokenKind::number && other.kind == token.kind &&
                                  other.text == token.text);
    });
    first_use_.push_back(first - tokens_.begin());
    if (&*first != &token) is_repeated_[first_use_.back()] = true;
  }
}

bool Pattern::matches(std::string_view name) {
  if (!tokens_.empty() && tokens_.back().kind == TokenKind::literal &&
      !name.ends_with(tokens_.back().text)) {
    return false;
  }
  name_ = name;
  steps_ = 0;
  std::ranges::fill(fails_from_, nowhere);
  return match_from(0, 0);
}

bool Pattern::match_from(std::size_t token, std::size_t at) {
  if (token == tokens_.size()) return at == name_.size();
  if (++steps_ > limits::regex_steps) {
    throw limit_exceeded("on {} the pattern takes too long", in_quotes(name_));
  }
  const std::string_view rest = name_.substr(at);
  const auto then = [&](std::string_view text) {
    captures_[token].text = text;
    return rest.starts_with(text) && match_from(token + 1, at + text.size());
  };
  switch (tokens_[token].kind) {
    case TokenKind::literal: return then(tokens_[token].text);
    case TokenKind::character: return !rest.empty() && then(rest.substr(0, character_length(rest)));
    case TokenKind::star: return match_star(token, at);
    case TokenKind::number: return match_number(token, at);
    case TokenKind::list: break;
  }
  const std::vector<std::string>& items = tokens_[token].items;
  const auto item = std::ranges::find_if(items, then);
  captures_[token].value = item - items.begin();
  return item != items.end();
}

bool Pattern::match_star(std::size_t token, std::size_t at) {
  const bool is_last = token + 1 == tokens_.size();
  const bool before_literal = !is_last && tokens_[token + 1].kind == TokenKind::literal;
  for (std::size_t end = is_last ? name_.size() : at; end <= name_.size();
       end += character_length(name_.substr(end))) {
    if (before_literal) end = name_.find(tokens_[token + 1].text, end);
    if (end >= fails_from_[token]) break;
    captures_[token].text = name_.substr(at, end - at);
    if (match_from(token + 1, end)) return true;
  }
  fails_from_[token] = std::min(fails_from_[token], at);
  return false;
}

bool Pattern::match_number(std::size_t token, std::size_t at) {
  const PatternToken& number = tokens_[token];
  // A wildcard does not take the first digits of a number.
  if (at > 0 && is_digit(name_[at - 1]) && tokens_[token - 1].kind != TokenKind::literal)
    return false;
  std::size_t end = at;
  Capture& capture = captures_[token];
  for (capture.value = 0; end < name_.size() && is_digit(name_[end]); ++end) {
    constexpr std::int64_t largest_extended = 99'999'999'999'999'999;
    const bool fits = capture.value >= 0 && capture.value <= largest_extended;
    capture.value = fits ? (capture.value * 10) + (name_[end] - '0') : -1;
  }
  capture.text = name_.substr(at, end - at);
  if (end == at) return false;
  if (capture.value >= 0) {
    const std::int64_t scaled = capture.value - number.shift;
    capture.value = scaled / number.scale;
    if (scaled % number.scale != 0 || capture.value < number.least || capture.value > number.most)
      return false;
  } else if (number.is_shifted() || number.most != PatternToken{}.most) {
    return false;
  }
  const Capture& first = captures_[first_use_[token]];
  if (first.value != capture.value || (first.value < 0 && first.text != capture.text)) return false;
  // What failed with another value may match with this one.
  if (is_repeated_[token]) std::ranges::fill(std::span(fails_from_).subspan(token), nowhere);
  return match_from(token + 1, end);
}

std::string Pattern::example() const {
  std::string name;
  for (const PatternToken& token : tokens_) {
    if (token.kind == TokenKind::literal) name += token.text;
    if (token.kind == TokenKind::number) name += std::to_string(token.least);
    if (token.kind == TokenKind::list) name += token.items[0];
  }
  return name;
}

Template::Template(std::string_view text, const Pattern& pattern, Kind kind)
    : pattern_(pattern), kind_(kind), tokens_(parse_pattern(text, true)) {
  std::vector<std::size_t> unbound;
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    const PatternToken& token = tokens_[i];
    sources_.push_back(source_of(i));
    if (token.kind == TokenKind::character) {
      throw invalid_argument("a new name cannot hold the wildcard ?. For the character, write \\?");
    }
    if (!token.sizes.empty() && kind != Kind::parts_in_template) {
      throw invalid_argument("sizes in a list are for split");
    }
    if (token.kind == TokenKind::literal || sources_.back()) continue;
    if (token.kind == TokenKind::star) {
      throw invalid_argument("the new name has more * than the pattern");
    }
    if (kind == Kind::parts_in_template) {
      unbound.push_back(i);
    } else if (token.kind == TokenKind::number) {
      throw invalid_argument("the pattern does not capture {{{}}}", token.text);
    } else {
      throw invalid_argument("the list in the new name needs one as long in the pattern");
    }
  }
  if (kind == Kind::parts_in_pattern) {
    for (std::size_t i = 0; i < pattern.tokens_.size(); ++i) {
      const TokenKind token = pattern.tokens_[i].kind;
      if ((token == TokenKind::number || token == TokenKind::list) && pattern.first_use_[i] == i &&
          std::ranges::count(sources_, std::optional(i)) == 0) {
        unbound.push_back(i);
      }
    }
  }
  if (kind != Kind::one_to_one) find_parts(unbound);
}

/// A number goes by its identifier; a star or a list by its place among those of its kind.
std::optional<std::size_t> Template::source_of(std::size_t token) const {
  const PatternToken& own = tokens_[token];
  if (own.kind == TokenKind::list && kind_ != Kind::one_to_one) return std::nullopt;
  auto earlier = std::ranges::count(std::span(tokens_).first(token), own.kind, &PatternToken::kind);
  for (std::size_t i = 0; i < pattern_.tokens_.size(); ++i) {
    const PatternToken& other = pattern_.tokens_[i];
    if (other.kind != own.kind) continue;
    if (own.kind == TokenKind::number ? other.text == own.text : earlier-- == 0) {
      return other.items.size() == own.items.size() ? std::optional(i) : std::nullopt;
    }
  }
  return std::nullopt;
}

void Template::find_parts(const std::vector<std::size_t>& candidates) {
  const bool in_pattern = kind_ == Kind::parts_in_pattern;
  const std::vector<PatternToken>& tokens = in_pattern ? pattern_.tokens_ : tokens_;
  std::vector<std::size_t> found = candidates;
  const auto is_number = [&](std::size_t i) { return tokens[i].kind == TokenKind::number; };
  // Beside a list, a number that the new name lacks is only a wildcard.
  if (in_pattern && !std::ranges::all_of(found, is_number)) std::erase_if(found, is_number);
  const auto is_first = [&](std::size_t i) {
    return i == found[0] || (is_number(i) && tokens[i].text == tokens[found[0]].text);
  };
  if (found.empty() || !std::ranges::all_of(found, is_first)) {
    throw invalid_argument(
        "to tell the parts apart, the {} needs one list such as {{q,k,v}}, or one number that the "
        "{} lacks. A shell needs quotes around it",
        in_pattern ? "pattern" : "new name", in_pattern ? "new name" : "pattern");
  }
  parts_token_ = found[0];
}

std::string Template::name(std::int64_t part) const {
  std::string name;
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    const PatternToken& token = tokens_[i];
    const std::optional<std::size_t> source = sources_[i];
    const std::int64_t value = source ? pattern_.captures_[*source].value : part;
    if (token.kind == TokenKind::literal) {
      name += token.text;
    } else if (token.kind == TokenKind::list) {
      name += token.items[value];
    } else if (source && !token.is_shifted() && !pattern_.tokens_[*source].is_shifted()) {
      name += pattern_.captures_[*source].text;
    } else {
      name += digits_of(token, source ? value : value + token.least);
    }
  }
  return name;
}

const PatternToken& Template::parts() const {
  return (kind_ == Kind::parts_in_pattern ? pattern_.tokens_ : tokens_)[parts_token_];
}

std::int64_t Template::matched_part() const {
  const std::int64_t value = pattern_.captures_[parts_token_].value;
  if (value < 0) throw invalid_argument("the number for {{{}}} is too large", parts().text);
  return value - parts().least;
}

std::string Template::name_of_part(std::int64_t part) const {
  std::string name;
  for (std::size_t i = 0; i < pattern_.tokens_.size(); ++i) {
    const PatternToken& token = pattern_.tokens_[i];
    if (pattern_.first_use_[i] != parts_token_) {
      name += pattern_.captures_[i].text;
    } else {
      name +=
          token.kind == TokenKind::list ? token.items[part] : digits_of(token, part + token.least);
    }
  }
  return name;
}

}  // namespace tensorgraft
