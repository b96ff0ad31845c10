#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgraft {

/// Writes JSON straight into a string, so that a million tensors need no tree in memory.
class JsonWriter {
 public:
  /// Members nested up to `indented_depth` get a line each; 0 writes the most compact form.
  explicit JsonWriter(std::size_t indented_depth = 2) : indented_depth_(indented_depth) {}

  JsonWriter& begin_object() { return begin('{', '}'); }
  JsonWriter& begin_array() { return begin('[', ']'); }
  JsonWriter& end();
  JsonWriter& key(std::string_view name);

  /// Bytes that are not UTF-8 become lone surrogates, as in Python's "surrogateescape".
  JsonWriter& string(std::string_view text);
  JsonWriter& integer(std::integral auto value) { return literal(std::to_string(value)); }
  /// NaN and the infinities become strings.
  JsonWriter& real(double value);
  JsonWriter& boolean(bool value) { return literal(value ? "true" : "false"); }
  JsonWriter& null() { return literal("null"); }
  JsonWriter& integers(std::span<const std::int64_t> values);
  JsonWriter& strings(std::span<const std::string> values);
  /// Writes `json` as it is. It must be one valid JSON value.
  JsonWriter& literal(std::string_view json);

  /// The document, which ends in a newline unless it is compact.
  std::string finish();

 private:
  JsonWriter& begin(char opener, char closer);
  void start_value();
  void new_line();

  std::size_t indented_depth_;
  std::string text_;
  std::string closers_;
  bool first_ = true;
  bool after_key_ = false;
};

}  // namespace tensorgraft
