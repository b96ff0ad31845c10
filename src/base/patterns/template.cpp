#include <algorithm>

#include "base/errors.h"
#include "base/patterns/pattern.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// As a term's number: the pattern lacks it, so it counts the parts.
constexpr std::size_t not_captured = std::numeric_limits<std::size_t>::max();

Error unclear_parts(bool in_pattern) {
  return invalid_argument(
      "to tell the parts apart, the {} needs one list such as {{q,k,v}}, or one number that the "
      "{} lacks. A shell needs quotes around it",
      in_pattern ? "pattern" : "new name", in_pattern ? "new name" : "pattern");
}

/// The range that keeps a number of one term from being negative.
std::string hint_for_range(const PatternToken& token) {
  const std::int64_t scale = token.terms[0].scale;
  if (token.terms.size() > 1 || (scale < 0 && token.shift < 0)) return "";
  return formatted(". Leave that one out, as with {{{}:{}}}", token.text,
                   scale > 0 ? formatted("{}..", (scale - 1 - token.shift) / scale)
                             : formatted("0..{}", token.shift / -scale));
}

}  // namespace

Template::Template(std::string_view text, const Pattern& pattern, Kind kind)
    : pattern_(pattern), kind_(kind), tokens_(parse_pattern(text, true)) {
  using enum PatternToken::Kind;
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    PatternToken& token = tokens_[i];
    bind_terms(token);
    sources_.push_back(source_of(i));
    if (token.kind == character) {
      throw invalid_argument("a new name cannot hold the wildcard ?. For the character, write \\?");
    }
    if (!token.sizes.empty() && kind != Kind::parts_in_template) {
      throw invalid_argument("sizes in a list are for split");
    }
    if (token.kind == star && !sources_.back()) {
      throw invalid_argument("the new name has more * than the pattern");
    }
    if (token.kind == list && !sources_.back() && kind != Kind::parts_in_template) {
      throw invalid_argument("the list in the new name needs one as long in the pattern");
    }
  }
  if (kind == Kind::parts_in_template) find_parts_in_template();
  if (kind == Kind::parts_in_pattern) find_parts_in_pattern();
  if (kind != Kind::one_to_one && parts_.kind == literal)
    throw unclear_parts(kind == Kind::parts_in_pattern);
}

void Template::bind_terms(PatternToken& token) {
  const std::vector<Pattern::Number>& numbers = pattern_.numbers_;
  for (PatternToken::Term& term : token.terms) {
    const auto found = std::ranges::find(numbers, term.identifier, &Pattern::Number::identifier);
    if (found == numbers.end() && kind_ != Kind::parts_in_template)
      throw invalid_argument("the pattern does not capture {{{}}}", term.identifier);
    term.number = found != numbers.end() ? found - numbers.begin() : not_captured;
  }
}

/// A plain number takes the digits of a plain one with its identifier. A star or a list goes by its
/// place among those of its kind.
std::optional<std::size_t> Template::source_of(std::size_t token) const {
  const PatternToken& own = tokens_[token];
  if (own.kind == PatternToken::Kind::number) {
    if (!own.is_plain() || own.terms[0].number == not_captured) return std::nullopt;
    const std::size_t first = pattern_.numbers_[own.terms[0].number].token;
    return pattern_.tokens_[first].is_plain() ? std::optional(first) : std::nullopt;
  }
  if (own.kind == PatternToken::Kind::list && kind_ != Kind::one_to_one) return std::nullopt;
  auto earlier = std::ranges::count(std::span(tokens_).first(token), own.kind, &PatternToken::kind);
  for (std::size_t i = 0; i < pattern_.tokens_.size(); ++i) {
    const PatternToken& other = pattern_.tokens_[i];
    if (other.kind == own.kind && earlier-- == 0)
      return other.items.size() == own.items.size() ? std::optional(i) : std::nullopt;
  }
  return std::nullopt;
}

/// `term` is null for a list.
void Template::add_parts(const PatternToken& token, const PatternToken::Term* term) {
  if (parts_.kind == PatternToken::Kind::literal) {
    parts_ = token;
    if (term != nullptr) parts_.text = term->identifier;
  } else if (term == nullptr || term->identifier != parts_.text) {
    throw unclear_parts(kind_ == Kind::parts_in_pattern);
  }
}

void Template::find_parts_in_template() {
  for (const PatternToken& token : tokens_) {
    if (token.kind == PatternToken::Kind::list) add_parts(token, nullptr);
    for (const PatternToken::Term& term : token.terms) {
      if (term.number == not_captured) add_parts(token, &term);
    }
  }
}

void Template::find_parts_in_pattern() {
  for (std::size_t i = 0; i < pattern_.tokens_.size(); ++i) {
    if (pattern_.tokens_[i].kind != PatternToken::Kind::list) continue;
    add_parts(pattern_.tokens_[i], nullptr);
    parts_place_ = i;
  }
  // Beside a list, a number that the new name lacks is only a wildcard.
  if (parts_.kind == PatternToken::Kind::list) return;
  for (const PatternToken& token : pattern_.tokens_) {
    for (const PatternToken::Term& term : token.terms) {
      const auto has_it = [&](const PatternToken& own) {
        return std::ranges::count(own.terms, term.number, &PatternToken::Term::number) > 0;
      };
      if (std::ranges::any_of(tokens_, has_it)) continue;
      add_parts(token, &term);
      parts_place_ = term.number;
    }
  }
}

/// For a number of the template or of the pattern.
std::string Template::digits_of(const PatternToken& token, std::int64_t part) const {
  const auto value_of = [&](const PatternToken::Term& term) {
    return term.identifier == parts_.text ? parts_.least + part
                                          : pattern_.numbers_[term.number].value;
  };
  std::int64_t sum = token.shift;
  for (const PatternToken::Term& term : token.terms) {
    std::int64_t share = 0;
    if (value_of(term) < 0 || __builtin_mul_overflow(value_of(term), term.scale, &share) ||
        __builtin_add_overflow(sum, share, &sum))
      throw invalid_argument("the number for {{{}}} is too large", term.identifier);
  }
  if (sum >= 0) return std::to_string(sum);
  std::vector<std::string> values;
  for (const PatternToken::Term& term : token.terms)
    values.push_back(formatted("{} is {}", term.identifier, value_of(term)));
  throw invalid_argument("where {}, the new name would hold the number {}{}",
                         joined(values, " and "), sum, hint_for_range(token));
}

std::string Template::name(std::int64_t part) const {
  std::string name;
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    const PatternToken& token = tokens_[i];
    const std::optional<std::size_t> source = sources_[i];
    if (token.kind == PatternToken::Kind::literal) {
      name += token.text;
    } else if (token.kind == PatternToken::Kind::list) {
      name += token.items[source ? pattern_.captures_[*source].item : part];
    } else if (source) {
      name += pattern_.captures_[*source].text;
    } else {
      name += digits_of(token, part);
    }
  }
  return name;
}

std::int64_t Template::matched_part() const {
  if (parts_.kind == PatternToken::Kind::list) return pattern_.captures_[parts_place_].item;
  const std::int64_t value = pattern_.numbers_[parts_place_].value;
  if (value < 0) throw invalid_argument("the number for {{{}}} is too large", parts_.text);
  return value - parts_.least;
}

std::string Template::name_of_part(std::int64_t part) const {
  std::string name;
  for (std::size_t i = 0; i < pattern_.tokens_.size(); ++i) {
    const PatternToken& token = pattern_.tokens_[i];
    if (token.kind == PatternToken::Kind::list) {
      name += token.items[part];
    } else if (std::ranges::count(token.terms, parts_.text, &PatternToken::Term::identifier) > 0) {
      name += digits_of(token, part);
    } else {
      name += pattern_.captures_[i].text;
    }
  }
  return name;
}

}  // namespace tensorgraft
