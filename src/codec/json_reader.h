#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/error.h"

namespace tensorgraft {

/// A number is `real` unless it is written as an integer and fits in 64 bits.
enum class JsonType : std::uint8_t { null, boolean, integer, real, string, array, object };

/// Says that the member `key`, or a value that has none, is not of the wanted type.
Error wrong_json_type(std::string_view key, JsonType wanted, JsonType found);

/// Reads JSON from first to last and builds nothing, which a header of a million tensors needs.
/// Throws data_loss for text that is not valid, and for a value of another type than was asked
/// for; `key` is what that error calls the value.
class JsonReader {
 public:
  explicit JsonReader(std::string_view text);

  /// The type of the next value.
  JsonType peek();

  bool boolean(std::string_view key = {});
  std::int64_t integer(std::string_view key = {});
  /// A view of the text; or of `buffer`, when it has escapes.
  std::string_view string(std::string& buffer, std::string_view key = {});
  /// Replaces `values` by a list of integers.
  void integers(std::vector<std::int64_t>& values, std::string_view key);
  void skip();

  /// Calls `visit(name)` before the value of each member, which it must read or skip.
  template <typename Visit>
  void members(std::string_view key, const Visit& visit) {
    std::string buffer;
    for (bool more = enter('{', '}', key); more; more = go_on('}')) visit(member_name(buffer));
  }

  /// The same for a list.
  template <typename Visit>
  void items(std::string_view key, const Visit& visit) {
    for (bool more = enter('[', ']', key); more; more = go_on(']')) visit();
  }

  /// Throws unless only white space is left.
  void finish();

 private:
  struct Number {
    JsonType type;
    std::int64_t value;
  };

  /// The next character after white space, which is not taken; NUL at the end.
  char next();
  bool take(char wanted);
  /// These two tell whether a value follows.
  bool enter(char opener, char closer, std::string_view key);
  bool go_on(char closer);
  std::string_view member_name(std::string& buffer);
  Number number();
  /// The usual number: a few digits, and then a comma or a bracket. Takes nothing of any other.
  std::optional<std::int64_t> short_integer();
  void digits();
  void word(std::string_view wanted);
  void unescape(std::string& buffer);
  char32_t code_unit();
  [[noreturn]] void fail(std::string_view expected) const;

  const char* start_;
  const char* at_;
  const char* end_;
  int depth_ = 0;
};

}  // namespace tensorgraft
