#include "codec/json_reader.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

/// Skips ASCII that stands for itself in a string. May stop up to seven bytes before the end.
const char* skip_plain(const char* at, const char* end) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  for (; end - at >= 8; at += 8) {
    const auto bytes = load<std::uint64_t>(at);
    // Each term sets the top bit of the first byte that is not ASCII, a control, `"` or `\`.
    const std::uint64_t stops = (bytes | (bytes - (ones * 0x20)) | ((bytes ^ (ones * '"')) - ones) |
                                 ((bytes ^ (ones * '\\')) - ones)) &
                                (ones * 0x80);
    if (stops != 0) return at + (std::countr_zero(stops) / 8);
  }
  return at;
}

bool starts_number(char c) { return is_digit(c) || c == '-'; }

}  // namespace

Error wrong_json_type(std::string_view key, JsonType wanted, JsonType found) {
  constexpr std::array names{"null",     "true or false", "an integer", "a fraction",
                             "a string", "a list",        "an object"};
  return data_loss("{} should be {}, not {}", key.empty() ? "a JSON value" : in_quotes(key),
                   names.at(static_cast<std::size_t>(wanted)),
                   names.at(static_cast<std::size_t>(found)));
}

JsonReader::JsonReader(std::string_view text)
    : start_(text.data()), at_(start_), end_(start_ + text.size()) {
  if (text.starts_with("\xef\xbb\xbf")) at_ += 3;
}

inline char JsonReader::next() {
  for (; at_ != end_; ++at_) {
    const char c = *at_;
    if (c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t')) return c;
  }
  return '\0';
}

inline bool JsonReader::take(char wanted) {
  if (at_ == end_ || *at_ != wanted) return false;
  ++at_;
  return true;
}

JsonType JsonReader::peek() {
  switch (next()) {
    case '"': return JsonType::string;
    case '[': return JsonType::array;
    case '{': return JsonType::object;
    case 'n': return JsonType::null;
    case 't':
    case 'f': return JsonType::boolean;
    default: return JsonReader(*this).number().type;
  }
}

bool JsonReader::boolean(std::string_view key) {
  if (peek() != JsonType::boolean) throw wrong_json_type(key, JsonType::boolean, peek());
  const bool value = next() == 't';
  word(value ? "true" : "false");
  return value;
}

std::int64_t JsonReader::integer(std::string_view key) {
  const Number found = starts_number(next()) ? number() : Number{peek(), 0};
  if (found.type != JsonType::integer) throw wrong_json_type(key, JsonType::integer, found.type);
  return found.value;
}

std::string_view JsonReader::string(std::string& buffer, std::string_view key) {
  if (next() != '"') throw wrong_json_type(key, JsonType::string, peek());
  buffer.clear();
  for (const char* plain = ++at_;;) {
    at_ = skip_plain(at_, end_);
    const std::string_view run(plain, at_);
    if (take('"')) return buffer.empty() ? run : buffer.append(run);
    if (take('\\')) {
      unescape(buffer.append(run));
      plain = at_;
      continue;
    }
    const std::size_t length = utf8_length({at_, end_});
    if (length == 0 || static_cast<unsigned char>(*at_) < ' ')
      fail("UTF-8 text or a closing quote");
    at_ += length;
  }
}

void JsonReader::integers(std::vector<std::int64_t>& values, std::string_view key) {
  values.clear();
  items(key, [&] {
    const Number found = starts_number(next()) ? number() : Number{peek(), 0};
    if (found.type != JsonType::integer) {
      throw data_loss("{} should hold only integers", in_quotes(key));
    }
    values.push_back(found.value);
  });
}

void JsonReader::skip() {
  std::string buffer;
  switch (peek()) {
    case JsonType::null: word("null"); break;
    case JsonType::boolean: boolean(); break;
    case JsonType::integer:
    case JsonType::real: number(); break;
    case JsonType::string: string(buffer); break;
    case JsonType::array: items({}, [&] { skip(); }); break;
    case JsonType::object: members({}, [&](std::string_view /*name*/) { skip(); }); break;
  }
}

void JsonReader::finish() {
  next();
  if (at_ != end_) fail("the end");
}

bool JsonReader::enter(char opener, char closer, std::string_view key) {
  if (next() != opener) {
    throw wrong_json_type(key, opener == '[' ? JsonType::array : JsonType::object, peek());
  }
  if (depth_ == limits::nesting) throw limit_exceeded("the JSON is nested too deeply");
  ++at_;
  next();
  if (take(closer)) return false;
  ++depth_;
  return true;
}

bool JsonReader::go_on(char closer) {
  next();
  if (take(',')) return true;
  if (!take(closer)) fail(closer == ']' ? "',' or ']'" : "',' or '}'");
  --depth_;
  return false;
}

std::string_view JsonReader::member_name(std::string& buffer) {
  if (next() != '"') fail("a name in quotes");
  const std::string_view name = string(buffer);
  next();
  if (!take(':')) fail("':'");
  return name;
}

inline std::optional<std::int64_t> JsonReader::short_integer() {
  constexpr std::ptrdiff_t most_digits = 18;
  if (end_ - at_ <= most_digits || *at_ == '0') return std::nullopt;
  std::int64_t value = 0;
  const char* at = at_;
  for (; at != at_ + most_digits && is_digit(*at); ++at) value = (value * 10) + (*at - '0');
  if (*at != ',' && *at != ']') return std::nullopt;
  at_ = at;
  return value;
}

JsonReader::Number JsonReader::number() {
  if (!starts_number(next())) fail("a value");
  if (const std::optional<std::int64_t> value = short_integer()) return {JsonType::integer, *value};
  const char* first = at_;
  take('-');
  if (!take('0')) digits();
  const char* integer_end = at_;
  if (take('.')) digits();
  if (take('e') || take('E')) {
    if (!take('+')) take('-');
    digits();
  }
  std::int64_t value = 0;
  const bool is_integer =
      at_ == integer_end && std::from_chars(first, at_, value).ec == std::errc();
  return {is_integer ? JsonType::integer : JsonType::real, value};
}

inline void JsonReader::digits() {
  const char* end = std::find_if_not(at_, end_, [](char c) { return is_digit(c); });
  if (std::exchange(at_, end) == end) fail("a digit");
}

void JsonReader::word(std::string_view wanted) {
  if (!std::string_view(at_, end_).starts_with(wanted)) fail("a value");
  at_ += wanted.size();
}

void JsonReader::unescape(std::string& buffer) {
  if (!take('u')) {
    const std::size_t known = std::string_view("\"\\/bfnrt").find(at_ == end_ ? '\0' : *at_);
    if (known == std::string_view::npos) fail("an escape");
    buffer += "\"\\/\b\f\n\r\t"[known];
    ++at_;
    return;
  }
  char32_t code = code_unit();
  if (code >= 0xd800 && code <= 0xdfff) {
    const char32_t low = take('\\') && take('u') ? code_unit() : 0;
    if (code >= 0xdc00 || low < 0xdc00 || low > 0xdfff) fail("a whole surrogate pair");
    code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
  }
  append_utf8(buffer, code);
}

char32_t JsonReader::code_unit() {
  std::uint16_t code = 0;
  if (end_ - at_ < 4 || std::from_chars(at_, at_ + 4, code, 16).ptr != at_ + 4) {
    fail("four hexadecimal digits");
  }
  at_ += 4;
  return code;
}

void JsonReader::fail(std::string_view expected) const {
  const std::string_view before(start_, at_);
  std::string found = "it ends";
  if (at_ != end_) {
    found = "it has " + in_quotes({at_, std::max<std::size_t>(utf8_length({at_, end_}), 1)});
  }
  throw data_loss("the JSON is truncated or invalid: {} at line {}, column {}, instead of {}",
                  found, std::ranges::count(before, '\n') + 1, before.size() - before.rfind('\n'),
                  expected);
}

}  // namespace tensorgraft
