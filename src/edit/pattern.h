#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Patterns, which match whole names and capture parts of them, and templates, which make new names
// of those. docs/edits.md has the syntax.

namespace tensorgraft {

/// `text` as a pattern, a template or an item of a list that stands for just that text.
std::string escape_pattern(std::string_view text);

struct PatternToken {
  enum class Kind : std::uint8_t { literal, star, character, number, list };

  Kind kind;
  /// A literal, or the identifier of a number.
  std::string text{};
  /// The number in a name is `scale * value + shift`, for a value from `least` to `most`.
  std::int64_t scale = 1;
  std::int64_t shift = 0;
  std::int64_t least = 0;
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  std::vector<std::string> items{};
  /// In a template's list, what each item has after an `=`. Empty when none has.
  std::vector<std::int64_t> sizes{};

  bool is_shifted() const { return scale != 1 || shift != 0; }
};

/// Throws invalid_argument.
std::vector<PatternToken> parse_pattern(std::string_view text, bool is_template);

/// Remembers what its last match captured, so it is for one thread at a time.
class Pattern {
 public:
  explicit Pattern(std::string_view text);

  /// Allocates nothing. Of several ways to match, it takes the one with the shortest `*`s.
  bool matches(std::string_view name);

  /// A name much like those that it matches, for hints.
  std::string example() const;

 private:
  friend class Template;

  struct Capture {
    std::string_view text;
    /// A number's value or a list's index; -1 for more digits than a number holds.
    std::int64_t value = 0;
  };

  bool match_from(std::size_t token, std::size_t at);
  bool match_star(std::size_t token, std::size_t at);
  bool match_number(std::size_t token, std::size_t at);

  std::vector<PatternToken> tokens_;
  /// By token: the first with the same identifier, and whether a later one has it.
  std::vector<std::size_t> first_use_;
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
  const PatternToken& parts() const;
  /// For parts in the pattern: which one the last match is, from 0.
  std::int64_t matched_part() const;
  /// And the name that another would have.
  std::string name_of_part(std::int64_t part) const;

 private:
  std::optional<std::size_t> source_of(std::size_t token) const;
  void find_parts(const std::vector<std::size_t>& candidates);

  const Pattern& pattern_;
  Kind kind_;
  std::vector<PatternToken> tokens_;
  /// By token: the pattern's, whose capture it takes.
  std::vector<std::optional<std::size_t>> sources_;
  std::size_t parts_token_ = 0;
};

}  // namespace tensorgraft
