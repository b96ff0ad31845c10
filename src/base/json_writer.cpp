#include "base/json_writer.h"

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
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t length = lead < 0x80 ? 1 : utf8_length(text);
    if (length == 0) {
      text_ += formatted("\\udc{:02x}", lead);
    } else if (lead == '"' || lead == '\\') {
      text_ += {'\\', text[0]};
    } else if (lead < 0x20 || lead == 0x7f || (lead == 0xc2 && (text[1] & 0xe0) == 0x80)) {
      text_ += formatted("\\u{:04x}", static_cast<unsigned>(utf8_decode(text.substr(0, length))));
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
