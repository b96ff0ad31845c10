#pragma once

#include <cstdint>
#include <functional>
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

  /// Offered each value once it is complete, with its depth: 1 for a member of the root.
  /// A value that it takes, by returning true, is left out of the tree. So a spec of a million
  /// tensors is never in memory at once.
  using Taker = std::function<bool(const Json& value, const Json& parent, std::size_t depth)>;

  /// Throws data_loss for anything but one valid document.
  static Json parse(std::string_view text, const Taker& take = {});

  /// The same for a file as people save it.
  static Json read_file(const Source& file, const Taker& take = {});

  Type type() const { return type_; }
  /// Its name in the object that holds it.
  const std::string& key() const { return key_; }

  bool boolean() const;
  std::int64_t integer() const;
  const std::string& string() const;
  const std::vector<Json>& array() const;
  /// The members in the order written, repeated keys included.
  const std::vector<Json>& object() const;
  std::vector<std::int64_t> integers() const;

  /// An object's member, or null when it is absent or is JSON's null.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;

 private:
  void read(JsonReader& reader, const Taker& take, std::size_t depth);
  const Json& as(Type type) const;

  Type type_ = Type::null;
  std::int64_t integer_ = 0;
  std::string key_;
  std::string string_;
  std::vector<Json> children_;
};

/// Whether the first bytes of a file are those of a JSON object.
bool starts_json_object(std::string_view head);

}  // namespace tensorgraft
