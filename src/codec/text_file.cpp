#include "codec/text_file.h"

#include <csv.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <charconv>
#include <memory>
#include <optional>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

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

/// Empty when libcsv refuses the row under these `options`.
std::optional<TableRow> parse_row(std::span<const std::string_view> lines, char separator,
                                  Spaces spaces, unsigned char options) {
  TableRow row;
  const auto add_cell = [](void* text, std::size_t size, void* to) {
    static_cast<TableRow*>(to)->cells.emplace_back(
        std::string_view(static_cast<const char*>(text), size));
  };
  const auto end_row = [](int /*terminator*/, void* to) {
    static_cast<TableRow*>(to)->line_count = 1;
  };
  csv_parser parser{};
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_init(&parser, options);
  csv_set_delim(&parser, separator);
  if (spaces == Spaces::kept) csv_set_space_func(&parser, [](unsigned char) { return 0; });
  for (std::size_t at = 0; at < lines.size() && row.line_count == 0; ++at) {
    const std::string line = std::string(lines[at]) + '\n';
    csv_set_blk_size(&parser, line.size());
    if (csv_parse(&parser, line.data(), line.size(), add_cell, end_row, &row) < line.size())
      return std::nullopt;
    if (row.line_count > 0) row.line_count += at;
  }
  csv_fini(&parser, add_cell, nullptr, &row);
  if (spaces == Spaces::cut) {
    for (std::string& cell : row.cells) cell = std::string(trimmed(cell));
  }
  return row;
}

/// Empty when the bytes are UTF-8, which is not validated here: a name may hold any bytes.
std::optional<std::string> transcoded(std::string_view bytes) {
  // The stream needs four bytes to tell the encoding, and reads one code unit ahead.
  const std::string padded = std::string(bytes) + "\n\n\n\n";
  rapidjson::MemoryStream memory(padded.data(), padded.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> stream(memory);
  if (stream.GetType() == rapidjson::kUTF8) return std::nullopt;
  std::string text;
  while (stream.Tell() <= bytes.size()) {
    unsigned character = 0;
    const bool is_valid = rapidjson::AutoUTF<unsigned>::Decode(stream, &character);
    append_utf8(text, is_valid ? character : U'\ufffd');
  }
  return text;
}

}  // namespace

std::string decode_characters(std::string bytes) {
  // Its start shows whether a large file must be copied.
  if (transcoded(std::string_view(bytes).substr(0, 4))) bytes = transcoded(bytes).value_or("");
  std::string_view text = bytes;
  while (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  bytes.erase(0, bytes.size() - text.size());
  // Old DOS tools end a file with Ctrl-Z.
  if (bytes.ends_with('\x1a')) bytes.pop_back();
  return bytes;
}

std::string with_plain_line_ends(std::string text) {
  std::size_t size = std::min(text.find('\r'), text.size());
  for (std::string_view rest = std::string_view(text).substr(size); !rest.empty();
       rest.remove_prefix(1)) {
    // Python's csv module ends its lines with two returns on Windows, unless it is told not to.
    if (rest.starts_with("\r\n") || rest.starts_with("\r\r\n")) continue;
    text[size++] = rest[0] == '\r' ? '\n' : rest[0];
  }
  text.resize(size);
  return text;
}

std::string decode_text(std::string_view bytes) {
  return with_plain_line_ends(decode_characters(std::string(bytes)));
}

std::string read_characters(const Source& source) {
  std::string bytes = source.read_string(0, source.size());
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xd0\xcf\x11\xe0")) {
    throw invalid_argument("it is a workbook or an archive, not text. Save it as CSV in UTF-8")
        .in_file(source.name());
  }
  return decode_characters(std::move(bytes));
}

std::string read_text(const Source& source) {
  return with_plain_line_ends(read_characters(source));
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

TableRow first_table_row(std::span<const std::string_view> lines, char separator, Spaces spaces) {
  if (std::optional<TableRow> row = parse_row(lines, separator, spaces, CSV_STRICT))
    return std::move(*row);
  // After a stray quote, libcsv would run on into the next rows.
  return {parse_row(lines.first(1), separator, spaces, 0).value_or(TableRow()).cells, 1, true};
}

}  // namespace tensorgraft
