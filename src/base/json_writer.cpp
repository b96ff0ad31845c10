#include "base/json_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/format.h"
#include "base/text.h"

namespace tensorgraft {

JsonWriter& JsonWriter::begin(char opener, char closer) {
  start_value();
  text_ += opener;
  closers_ += closer;
  first_ = true;
  return *this;
}

JsonWriter& JsonWriter::end() {
  const char closer = closers_.back();
  closers_.pop_back();
  if (!first_ && closers_.size() < indented_depth_) new_line();
  text_ += closer;
  first_ = false;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  text_ += indented_depth_ > 0 ? ": " : ":";
  after_key_ = true;
  return *this;
}

JsonWriter& JsonWriter::string(std::string_view text) {
  start_value();
  text_ += '"';
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  const std::size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
  text_.append(text.data(), plain);
  text.remove_prefix(plain);
  while (!text.empty()) {
    const auto [character, length] = first_character(text);
    if (length == 0) {
      text_ += formatted("\\udc{:02x}", text[0] & 0xff);
    } else if (character == '"' || character == '\\') {
      text_ += {'\\', text[0]};
    } else if (character < 0x20 || (character >= 0x7f && character <= 0x9f)) {
      // JSON allows the controls from DEL on, but a terminal would obey them.
      text_ += formatted("\\u{:04x}", static_cast<unsigned>(character));
    } else {
      text_ += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::real(double value) {
  if (std::isnan(value)) return string("NaN");
  if (std::isinf(value)) return string(value > 0 ? "Infinity" : "-Infinity");
  const std::string digits = formatted("{}", value);
  return literal(digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits);
}

JsonWriter& JsonWriter::integers(std::span<const std::int64_t> values) {
  begin_array();
  for (const std::int64_t value : values) integer(value);
  return end();
}

JsonWriter& JsonWriter::strings(std::span<const std::string> values) {
  begin_array();
  for (const std::string& value : values) string(value);
  return end();
}

JsonWriter& JsonWriter::literal(std::string_view json) {
  start_value();
  text_ += json;
  return *this;
}

std::string JsonWriter::finish() {
  if (indented_depth_ > 0) text_ += '\n';
  return std::move(text_);
}

void JsonWriter::start_value() {
  const bool first = std::exchange(first_, false);
  if (std::exchange(after_key_, false) || closers_.empty()) return;
  if (!first) text_ += ',';
  if (closers_.size() <= indented_depth_) {
    new_line();
  } else if (!first && indented_depth_ > 0) {
    text_ += ' ';
  }
}

void JsonWriter::new_line() {
  text_ += '\n';
  text_.append(2 * closers_.size(), ' ');
}

}  // namespace tensorgraft
