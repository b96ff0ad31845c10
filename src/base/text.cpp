#include "base/text.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/units.h"

namespace tensorgraft {
namespace {

bool between(char32_t c, char32_t first, char32_t last) { return c >= first && c <= last; }

bool steers_terminal(char32_t c) {
  return c < 0x20 || between(c, 0x7f, 0x9f) || between(c, 0x200e, 0x200f) ||
         between(c, 0x2028, 0x202e) || between(c, 0x2066, 0x2069);
}

bool is_wide(char32_t c) {
  return between(c, 0x1100, 0x115f) || between(c, 0x2e80, 0xa4cf) || between(c, 0xac00, 0xd7a3) ||
         between(c, 0xf900, 0xfaff) || between(c, 0xff00, 0xff60) || between(c, 0x1f300, 0x1faff) ||
         between(c, 0x20000, 0x3fffd);
}

std::string escape(char32_t c) {
  if (c == '\n') return "\\n";
  if (c == '\t') return "\\t";
  if (c == '\r') return "\\r";
  const auto number = static_cast<unsigned>(c);
  return c < 0x80 ? formatted("\\x{:02x}", number) : formatted("\\u{:04x}", number);
}

}  // namespace

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
  }
  const char32_t c = utf8_decode(text.substr(0, length));
  const bool overlong = (length == 3 && c < 0x800) || (length == 4 && c < 0x10000);
  return overlong || between(c, 0xd800, 0xdfff) || c > 0x10ffff ? 0 : length;
}

char32_t utf8_decode(std::string_view character) {
  char32_t c = static_cast<unsigned char>(character[0]);
  if (character.size() > 1) c &= 0x7fU >> character.size();
  for (const char next : character.substr(1)) c = c << 6 | (next & 0x3f);
  return c;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  int followers = 1 + (code_point >= 0x800 ? 1 : 0) + (code_point >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xff80U >> followers | code_point >> (6 * followers));
  while (followers-- > 0) text += static_cast<char>(0x80 | (code_point >> (6 * followers) & 0x3f));
}

bool is_utf8(std::string_view text) {
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, utf8_length(text));
    if (character.empty()) {
      shown += formatted("\\x{:02x}", text[0] & 0xff);
    } else if (steers_terminal(utf8_decode(character))) {
      shown += escape(utf8_decode(character));
    } else {
      shown += character;
    }
    text.remove_prefix(std::max<std::size_t>(character.size(), 1));
  }
  return shown;
}

std::string in_quotes(std::string_view text) { return "'" + printable(text) + "'"; }

std::string shell_word(std::string_view text) {
  const auto plain = [](char c) {
    return is_digit(c) || between(c | 0x20, 'a', 'z') || contains("_-./:=+,@", {&c, 1});
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  const bool needs_escapes = printable(text) != text;
  std::string word = needs_escapes ? "$'" : "'";
  for (const char c : text) {
    if (needs_escapes && (c == '\'' || c == '\\')) word += '\\';
    word += c == '\'' && !needs_escapes ? "'\\''" : std::string(1, c);
  }
  return printable(word) + "'";
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (const std::size_t length = utf8_length(text)) {
    const char32_t c = utf8_decode(text.substr(0, length));
    if (!between(c, 0x300, 0x36f)) width += is_wide(c) ? 2 : 1;
    text.remove_prefix(length);
  }
  return width + text.size();
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c | 0x20);
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string joined(std::span<const std::string> items, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += separator;
    text += items[i];
  }
  return text;
}

std::optional<std::uint64_t> parse_unsigned(std::string_view text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return formatted("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string some_of(std::span<const std::string> names, std::size_t most) {
  std::vector<std::string> shown;
  for (const std::string& name : names.first(std::min(most, names.size()))) {
    shown.push_back(in_quotes(name));
  }
  const std::string text = joined(shown, ", ");
  return names.size() > most ? formatted("{} and {} more", text, names.size() - most) : text;
}

}  // namespace tensorgraft
