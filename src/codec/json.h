#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/json_reader.h"
#include "io/source.h"

namespace tensorgraft {

/// A parsed JSON value. The accessors throw data_loss, naming the member, when a type is wrong.
class Json {
 public:
  using Type = JsonType;

  /// Is offered each value once that is complete, with its depth: 1 for a member of the root.
  /// Returning true leaves the value out of the tree, so that a spec of a million tensors is never
  /// in memory at once.
  using Taker = std::function<bool(const Json& value, const Json& parent, std::size_t depth)>;

  /// Reads one document in JsonSyntax::relaxed, or throws data_loss with the line and the column.
  static Json parse(std::string_view text, const Taker& take = {});

  /// Parses a file in any encoding that read_text() knows.
  static Json read_file(const Source& file, const Taker& take = {});

  Type type() const { return type_; }
  /// Its name in the object that holds it.
  const std::string& key() const { return key_; }

  bool boolean() const;
  std::int64_t integer() const;
  /// Any number, rounded to the nearest double: an integer, a fraction, NaN or an infinity.
  double real() const;
  const std::string& string() const;
  /// A number as it is written, or `true`, `false` or `null`.
  std::string literal() const;
  /// A string, or the literal() of any other scalar.
  std::string scalar_text() const { return type_ == Type::string ? text_ : literal(); }
  const std::vector<Json>& array() const;
  /// The items of a list, or else this value alone.
  std::span<const Json> as_list() const {
    return type_ == Type::array ? std::span(children_) : std::span(this, 1);
  }
  /// The members in the order written, repeated keys included.
  const std::vector<Json>& object() const;
  std::vector<std::int64_t> integers() const;

  /// An object's member, or null when it is absent or is JSON's null.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;
  /// Whether an object has this member, and that is true. Throws if it is no boolean.
  bool is_set(std::string_view key) const {
    const Json* member = find(key);
    return member != nullptr && member->boolean();
  }

 private:
  class Builder;

  const Json& as(Type type) const;

  Type type_ = Type::null;
  std::int64_t integer_ = 0;
  std::string key_;
  /// A string, or a number as it is written.
  std::string text_;
  std::vector<Json> children_;
};

/// Whether the first bytes of a file are those of a JSON object.
bool starts_json_object(std::string_view head);

}  // namespace tensorgraft
