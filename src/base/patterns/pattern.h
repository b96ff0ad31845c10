#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

// Patterns, which match whole names and capture parts of them, and templates, which make new names
// of those. docs/reference/edits.md has the syntax.

namespace tensorgraft {

/// The bytes that a `?` takes of `text`: one character, or one byte that is no UTF-8.
inline std::size_t character_length(std::string_view text) {
  return std::max<std::size_t>(utf8_length(text), 1);
}

/// `text` as a pattern, a template or an item of a list that stands for just that text.
std::string escape_pattern(std::string_view text);

struct PatternToken {
  enum class Kind : std::uint8_t { literal, star, character, number, list };

  /// A multiple of a captured number.
  struct Term {
    std::string identifier;
    std::int64_t scale = 1;
    /// Which of a pattern's numbers that is. Pattern and Template fill it in.
    std::size_t number = 0;
  };

  Kind kind;
  /// A literal, or the identifier of a number's first term.
  std::string text{};
  /// The number in a name is the sum of `terms` and `shift`. A lone term may be held to the values
  /// from `least` to `most`.
  std::vector<Term> terms{};
  std::int64_t shift = 0;
  std::int64_t least = 0;
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  std::vector<std::string> items{};
  /// Whether the list is a range such as `{0..5}`, whose items match only whole runs of digits.
  bool is_range = false;
  /// The items as they were written, with their escapes.
  std::vector<std::string> spellings{};
  /// Where a list lies in the parsed text, braces included.
  std::size_t start = 0;
  std::size_t end = 0;
  /// In a template's list, what each item has after an `=`. Empty when none has.
  std::vector<std::int64_t> sizes{};

  /// Whether it is a captured number as it is, such as `{i}`.
  bool is_plain() const { return terms.size() == 1 && terms[0].scale == 1 && shift == 0; }
};

/// Throws invalid_argument.
std::vector<PatternToken> parse_pattern(std::string_view text, bool is_template);
/// The same for a glob, which has no captured numbers.
std::vector<PatternToken> parse_glob(std::string_view text);

/// The most numbers in a range, and the most patterns that the lists of one glob may expand to.
inline constexpr std::size_t most_alternatives = 10'000;

/// Remembers what its last match captured, so it is for one thread at a time.
class Pattern {
 public:
  /// Throws invalid_argument, also for a sum that has several solutions, such as `{i+j}`.
  explicit Pattern(std::string_view text) : Pattern(parse_pattern(text, false)) {}
  explicit Pattern(std::vector<PatternToken> tokens);

  /// Allocates nothing. Of several ways to match, it takes the one with the shortest `*`s.
  bool matches(std::string_view name);

  /// Whether it has a `*` or a `?`.
  bool has_wildcards() const;

  /// A name much like those that it matches, for hints.
  std::string example() const;

 private:
  friend class Template;

  struct Capture {
    std::string_view text;
    /// A list's index.
    std::int64_t item = 0;
  };

  struct Number {
    std::string identifier;
    /// The first token that has it, which works it out.
    std::size_t token;
    /// -1 for more digits than a number holds.
    std::int64_t value = 0;
  };

  void add_numbers(std::size_t token);
  bool match_from(std::size_t token, std::size_t at);
  bool match_star(std::size_t token, std::size_t at);
  std::string_view digits_at(std::size_t token, std::size_t at) const;
  bool match_number(std::size_t token, std::size_t at);
  bool solve(std::size_t token, std::int64_t sum);

  /// The terms of each are in the order of solve().
  std::vector<PatternToken> tokens_;
  std::vector<Number> numbers_;
  /// By token: whether it works out a number that a later one has.
  std::vector<bool> is_repeated_;

  std::string_view name_;
  std::uint32_t steps_ = 0;
  std::vector<Capture> captures_;
  /// For a star: the least position from which it is known to fail.
  std::vector<std::size_t> fails_from_;
};

/// Makes names from the last match of its pattern, which must outlive it.
class Template {
 public:
  /// A part is one of the several tensors on one side of an edit. They differ in an item of a list,
  /// or in a number that the other side lacks.
  enum class Kind : std::uint8_t { one_to_one, parts_in_pattern, parts_in_template };

  /// Throws invalid_argument unless the two fit each other.
  Template(std::string_view text, const Pattern& pattern, Kind kind);

  /// `part` counts from 0, and matters only for parts in the template.
  std::string name(std::int64_t part = 0) const;

  /// The list or the number that tells the parts apart.
  const PatternToken& parts() const { return parts_; }
  /// For parts in the pattern: which one the last match is, from 0.
  std::int64_t matched_part() const;
  /// And the name that another would have.
  std::string name_of_part(std::int64_t part) const;

 private:
  std::optional<std::size_t> source_of(std::size_t token) const;
  void bind_terms(PatternToken& token);
  void find_parts_in_template();
  void find_parts_in_pattern();
  void add_parts(const PatternToken& token, const PatternToken::Term* term);
  std::string digits_of(const PatternToken& token, std::int64_t part) const;

  const Pattern& pattern_;
  Kind kind_;
  std::vector<PatternToken> tokens_;
  /// By token: the pattern's, whose text or item it takes.
  std::vector<std::optional<std::size_t>> sources_;
  PatternToken parts_{PatternToken::Kind::literal};
  /// For parts in the pattern: the place of their list among its tokens, or of their number.
  std::size_t parts_place_ = 0;
};

}  // namespace tensorgraft
