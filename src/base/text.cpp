#include "base/text.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/bytes.h"
#include "base/format.h"
#include "base/units.h"

namespace tensorgraft {
namespace {

bool between(char32_t c, char32_t first, char32_t last) { return c >= first && c <= last; }

bool steers_terminal(char32_t c) {
  return c < 0x20 || between(c, 0x7f, 0x9f) || between(c, 0x200e, 0x200f) ||
         between(c, 0x2028, 0x202e) || between(c, 0x2066, 0x2069);
}

std::string escape(char32_t c) {
  if (c == '\n') return "\\n";
  if (c == '\t') return "\\t";
  if (c == '\r') return "\\r";
  const auto number = static_cast<unsigned>(c);
  return c < 0x80 ? formatted("\\x{:02x}", number) : formatted("\\u{:04x}", number);
}

template <typename Number>
std::optional<Number> parse_all(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

Utf8Character decode_utf8(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  unsigned code_point = 0;
  if (!rapidjson::UTF8<>::Decode(stream, &code_point)) return {};
  return {code_point, stream.Tell()};
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data()));
}

bool is_utf8(std::string_view text) {
  // Nearly all text is ASCII, which has no top bit set.
  std::size_t at = 0;
  std::uint64_t words = 0;
  for (; at + 8 <= text.size(); at += 8) words |= load<std::uint64_t>(text.data() + at);
  for (; at < text.size(); ++at) words |= text[at] & 0x80;
  if ((words & 0x8080808080808080) == 0) return true;
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code_point, length] = first_character(text);
    if (length == 0) {
      shown += formatted("\\x{:02x}", text[0] & 0xff);
    } else if (steers_terminal(code_point)) {
      shown += escape(code_point);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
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
  for (Utf8Character next; (next = first_character(text)).length > 0;) {
    const auto code_point = static_cast<utf8proc_int32_t>(next.code_point);
    width += next.length == 1 ? 1 : utf8proc_charwidth(code_point);
    text.remove_prefix(next.length);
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

std::string replaced(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result(text);
  for (std::size_t at = 0; (at = result.find(old, at)) != std::string::npos;
       at += replacement.size())
    result.replace(at, old.size(), replacement);
  return result;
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
  return parse_all<std::uint64_t>(text);
}

std::optional<std::int64_t> parse_signed(std::string_view text) {
  return parse_all<std::int64_t>(text);
}

std::optional<double> parse_real(std::string_view text) { return parse_all<double>(text); }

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
