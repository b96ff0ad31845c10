#include "codec/text_file.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto value = load<std::uint16_t>(&bytes[at]);
    return big_endian ? __builtin_bswap16(value) : value;
  };
  std::string text;
  for (std::size_t at = 0; at + 2 <= bytes.size(); at += 2) {
    char32_t c = unit(at);
    if (c >> 10 == 0xd800 >> 10 && at + 4 <= bytes.size()) {
      at += 2;
      c = 0x10000 + ((c & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(text, c);
  }
  return text;
}

/// Takes the white space that `line` starts with, no-break spaces from a web page included.
bool take_space(std::string_view& line, std::string_view separators) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  const std::size_t before = line.size();
  while (!line.empty()) {
    if (line.starts_with(no_break_space)) {
      line.remove_prefix(no_break_space.size());
    } else if (contains(" \t\f\v", line.substr(0, 1)) || contains(separators, line.substr(0, 1))) {
      line.remove_prefix(1);
    } else {
      break;
    }
  }
  return line.size() < before;
}

/// Takes what follows a backslash in `$'...'`, and appends what it stands for. These are the
/// escapes that shell_word() writes.
void take_escape(std::string_view& line, std::string& word) {
  constexpr std::string_view letters = "ntr\\'";
  constexpr std::string_view meanings = "\n\t\r\\'";
  if (const std::size_t at = letters.find(line[0]); at != std::string_view::npos) {
    word += meanings[at];
    line.remove_prefix(1);
    return;
  }
  const std::string_view digits = line.substr(1, line[0] == 'x' ? 2 : 4);
  std::uint16_t number = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number, 16).ptr;
  if (end == digits.data() || (line[0] != 'x' && line[0] != 'u')) {
    word += '\\';
    return;
  }
  if (line[0] == 'x') {
    word += static_cast<char>(number);
  } else {
    append_utf8(word, number);
  }
  line.remove_prefix(end - line.data());
}

std::string take_word(std::string_view& line, std::string_view separators) {
  std::string word;
  char quote = 0;
  // Only at the start, since `$` also ends many a regular expression.
  bool has_escapes = line.starts_with("$'");
  if (has_escapes) line.remove_prefix(1);
  while (!line.empty() && (quote != 0 || !take_space(line, separators))) {
    const char c = line[0];
    line.remove_prefix(1);
    const std::string_view escapable = quote == 0 ? " \t\"'#\\" : "\"\\";
    if (c == '\\' && has_escapes && !line.empty()) {
      take_escape(line, word);
    } else if (c == '\\' && quote != '\'' && !line.empty() &&
               contains(escapable, line.substr(0, 1))) {
      word += line[0];
      line.remove_prefix(1);
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
      has_escapes = false;
    } else {
      word += c;
    }
  }
  if (quote != 0) throw invalid_argument("the quote {} is never closed", quote);
  return word;
}

/// The length of the string, comment or word that `text` starts with, or else 1.
std::size_t json_token_length(std::string_view text) {
  std::size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    ++end;
  } else if (text[0] == '#' || text.starts_with("//")) {
    end = text.find('\n');
  } else if (text.starts_with("/*")) {
    end = std::min(text.find("*/", 2), text.size()) + 2;
  } else if (text[0] == 'N' || text[0] == 'I' || text[0] == '-') {
    end = text.find_first_not_of("INafinty", 1);
  }
  return std::min(end, text.size());
}

}  // namespace

std::string decode_characters(std::string_view bytes) {
  std::string wide;
  if (bytes.size() >= 2) {
    const bool little = bytes.starts_with("\xff\xfe") || (bytes[0] != 0 && bytes[1] == 0);
    const bool big = bytes.starts_with("\xfe\xff") || (bytes[0] == 0 && bytes[1] != 0);
    if (little || big) bytes = wide = from_utf16(bytes, big);
  }
  while (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  // Old DOS tools end a file with Ctrl-Z.
  if (bytes.ends_with('\x1a')) bytes.remove_suffix(1);
  return std::string(bytes);
}

std::string with_plain_line_ends(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  for (std::size_t end = 0; (end = bytes.find('\r')) != std::string_view::npos;) {
    text += bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    if (!bytes.starts_with('\n')) text += '\n';
  }
  return text += bytes;
}

std::string decode_text(std::string_view bytes) {
  return with_plain_line_ends(decode_characters(bytes));
}

std::string read_text(const Source& source) {
  return decode_text(source.read_string(0, source.size()));
}

std::string strict_json(std::string_view text) {
  std::string json;
  json.reserve(text.size());
  // Where the last comma is, while nothing but space has followed it.
  std::optional<std::size_t> comma;
  while (!text.empty()) {
    const std::string_view token = text.substr(0, json_token_length(text));
    text.remove_prefix(token.size());
    if (token[0] == '#' || token.starts_with("//") || token.starts_with("/*")) {
      for (const char c : token) json += c == '\n' ? c : ' ';
      continue;
    }
    if (comma && (token == "]" || token == "}")) json[*comma] = ' ';
    if (token[0] > ' ') comma = token == "," ? std::optional(json.size()) : std::nullopt;
    json += token == "NaN" || token == "Infinity" || token == "-Infinity" ? "null" : token;
  }
  return json;
}

std::vector<WordLine> split_word_lines(std::string_view text, const std::string& file,
                                       std::string_view separators) {
  std::vector<WordLine> lines;
  std::size_t number = 0;
  for (std::string_view line : split(text, '\n')) {
    WordLine parsed{formatted("{}:{}", file, ++number), {}};
    take_space(line, separators);
    while (!line.empty() && line[0] != '#') {
      parsed.words.push_back(
          within_file(parsed.location, [&] { return take_word(line, separators); }));
    }
    if (!parsed.words.empty()) lines.push_back(std::move(parsed));
  }
  return lines;
}

std::vector<std::string> split_cells(std::string_view line, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  char previous = 0;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
      if (quoted && previous == '"') cells.back() += c;
    } else if (c == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
    previous = c;
  }
  for (std::string& cell : cells) cell = std::string(trimmed(cell));
  return cells;
}

}  // namespace tensorgraft
