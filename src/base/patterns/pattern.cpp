#include "base/patterns/pattern.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

using TokenKind = PatternToken::Kind;

constexpr std::size_t nowhere = std::string_view::npos;

}  // namespace

Pattern::Pattern(std::vector<PatternToken> tokens)
    : tokens_(std::move(tokens)),
      is_repeated_(tokens_.size()),
      captures_(tokens_.size()),
      fails_from_(tokens_.size()) {
  for (std::size_t token = 0; token < tokens_.size(); ++token) add_numbers(token);
}

/// The new numbers of a sum are its digits in a mixed radix: in `3*i+j`, `j` goes from 0 to 2.
void Pattern::add_numbers(std::size_t token) {
  std::vector<PatternToken::Term>& terms = tokens_[token].terms;
  for (PatternToken::Term& term : terms) {
    const auto known = std::ranges::find(numbers_, term.identifier, &Number::identifier);
    term.number = known - numbers_.begin();
    if (known == numbers_.end()) {
      numbers_.push_back({term.identifier, token});
    } else {
      is_repeated_[known->token] = true;
    }
  }
  const auto is_new = [&](const PatternToken::Term& term) {
    return numbers_[term.number].token == token;
  };
  std::ranges::sort(terms, {}, [&](const PatternToken::Term& term) {
    return std::tuple(is_new(term), -std::abs(term.scale), term.number);
  });
  const auto clash = std::ranges::adjacent_find(terms, [&](const auto& one, const auto& next) {
    return is_new(one) && (one.scale % next.scale != 0 || one.scale / next.scale < 2);
  });
  if (clash != terms.end()) {
    throw invalid_argument(
        "one number in a name does not show both {} and {}. Capture one of them earlier, or make "
        "one factor a multiple of the other, as in {{3*i+j}}",
        clash[0].identifier, clash[1].identifier);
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
  const bool is_range = tokens_[token].is_range;
  if (is_range && digits_at(token, at).empty()) return false;
  const auto item =
      is_range ? std::ranges::find(items, digits_at(token, at)) : std::ranges::find_if(items, then);
  captures_[token].item = item - items.begin();
  return item != items.end() && (!is_range || then(*item));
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

/// The whole run of digits that a number's token would take. Empty if there is none.
std::string_view Pattern::digits_at(std::size_t token, std::size_t at) const {
  // A wildcard does not take the first digits of a number.
  if (at > 0 && is_digit(name_[at - 1]) && tokens_[token - 1].kind != TokenKind::literal) return {};
  const std::string_view rest = name_.substr(at);
  return {rest.begin(), std::ranges::find_if_not(rest, is_digit)};
}

bool Pattern::match_number(std::size_t token, std::size_t at) {
  const PatternToken& number = tokens_[token];
  const std::string_view digits = digits_at(token, at);
  if (digits.empty()) return false;
  std::int64_t sum = 0;
  for (const char digit : digits) {
    constexpr std::int64_t largest_extended = 99'999'999'999'999'999;
    sum = sum >= 0 && sum <= largest_extended ? (sum * 10) + (digit - '0') : -1;
  }
  captures_[token].text = digits;
  if (sum >= 0) {
    if (!solve(token, sum)) return false;
  } else {
    // So many digits can only be copied and compared.
    Number& own = numbers_[number.terms[0].number];
    if (own.token == token) own.value = -1;
    if (!number.is_plain() || number.most != PatternToken{}.most || own.value >= 0 ||
        captures_[own.token].text != captures_[token].text)
      return false;
  }
  // What failed with another value may match with this one.
  if (is_repeated_[token]) std::ranges::fill(std::span(fails_from_).subspan(token), nowhere);
  return match_from(token + 1, at + digits.size());
}

/// Takes the known numbers off the sum, and divides what is left among the new ones.
bool Pattern::solve(std::size_t token, std::int64_t sum) {
  const PatternToken& number = tokens_[token];
  std::int64_t rest = sum - number.shift;
  std::int64_t value = 0;
  for (const PatternToken::Term& term : number.terms) {
    Number& own = numbers_[term.number];
    if (own.token == token) own.value = term.scale == 1 ? rest : rest / term.scale;
    value = own.value;
    std::int64_t share = 0;
    if (value < 0 || __builtin_mul_overflow(value, term.scale, &share) ||
        __builtin_sub_overflow(rest, share, &rest) ||
        rest == std::numeric_limits<std::int64_t>::min())
      return false;
  }
  return rest == 0 && value >= number.least && value <= number.most;
}

bool Pattern::has_wildcards() const {
  return std::ranges::any_of(tokens_, [](const PatternToken& token) {
    return token.kind == TokenKind::star || token.kind == TokenKind::character;
  });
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

}  // namespace tensorgraft
