#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgraft {

struct Utf8Character {
  char32_t code_point = 0;
  /// In bytes. 0 when the text is empty or does not start with valid UTF-8.
  std::size_t length = 0;
};

Utf8Character decode_utf8(std::string_view text);
inline Utf8Character first_character(std::string_view text) {
  const bool is_ascii = !text.empty() && (text[0] & 0x80) == 0;
  return is_ascii ? Utf8Character{static_cast<char32_t>(text[0]), 1} : decode_utf8(text);
}
inline std::size_t utf8_length(std::string_view text) { return first_character(text).length; }
void append_utf8(std::string& text, char32_t code_point);
bool is_utf8(std::string_view text);

/// `text` with control characters, direction overrides and stray bytes escaped, so that it stays
/// text in a terminal.
std::string printable(std::string_view text);
/// printable(), in single quotes.
std::string in_quotes(std::string_view text);
/// A word that a shell passes on as it is, for commands that we suggest.
std::string shell_word(std::string_view text);
/// The columns that printable text takes in a terminal.
std::size_t display_width(std::string_view text);

std::string lowercase(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
/// `text` with `replacement` in the place of each `old`, which must not be empty.
std::string replaced(std::string_view text, std::string_view old, std::string_view replacement);
std::string joined(std::span<const std::string> items, std::string_view separator);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Removes `suffix` if `text` ends with it, and returns whether it did.
inline bool cut_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Empty unless all of `text` is a decimal number that fits.
std::optional<std::uint64_t> parse_unsigned(std::string_view text);
std::optional<std::int64_t> parse_signed(std::string_view text);

/// The same for any number, NaN and infinities included.
std::optional<double> parse_real(std::string_view text);

/// "1 tensor", "1,024 tensors"
std::string counted(std::uint64_t count, std::string_view noun);
/// "'a', 'b', 'c' and 4 more"
std::string some_of(std::span<const std::string> names, std::size_t most = 3);

}  // namespace tensorgraft
