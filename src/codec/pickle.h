#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/arena.h"
#include "io/cursor.h"

// Python's pickle as inert data. A class is only its name, and an object is only a description of
// the call that Python would make. Nothing is imported or called.

namespace tensorgraft::pickle {

enum class Type : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  extension,  ///< A class by its number in copyreg.
  // The following types have text().
  big_integer,  ///< Little-endian two's complement.
  text,
  old_string,  ///< Python 2's str, which is text and bytes at once.
  bytes,
  bytearray,
  global,  ///< "module\nname"
  /// A long string of any kind that a file's parser has left in the file: see pickle_bytes.h.
  unread,
  // The following types have items().
  tuple,
  list,
  dict,  ///< Keys and values, alternating.
  set,
  frozenset,
  persistent,  ///< One item: the id of something stored outside the pickle.
  object,      ///< One item for each ObjectField.
};

/// The indices of an object's items. An item that the object lacks is Type::none.
enum ObjectField : std::uint8_t {
  callable,
  maker,      ///< An integer: the Opcode that applies `callable`.
  arguments,  ///< A tuple.
  keywords,
  appended,  ///< A list.
  assigned,  ///< A dict.
  state,
  field_count,
};

/// A scalar, or a reference into a Document. References may be shared and may form cycles.
/// An accessor throws data_loss if the value has another type.
///
/// Values and the document's nodes are packed, because each tensor takes some thirty values.
class [[gnu::packed]] Value {
 public:
  Value() = default;
  static Value of_bool(bool value) { return {Type::boolean, value ? 1 : 0}; }
  static Value of_integer(std::int64_t value, Type type = Type::integer) { return {type, value}; }
  static Value of_real(double value) { return {Type::real, std::bit_cast<std::int64_t>(value)}; }

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_string() const { return is(Type::text) || is(Type::old_string); }
  bool is_sequence() const { return is(Type::tuple) || is(Type::list); }
  bool has_items() const { return type_ >= Type::tuple; }
  /// Equal for two references to the same Python object. Null for a scalar.
  const void* identity() const { return type_ >= Type::big_integer ? node() : nullptr; }

  std::int64_t integer() const;
  double real() const;
  std::string_view text() const;
  /// Valid until the next Document::append() to this container.
  std::span<Value> items() const;
  Value operator[](std::size_t index) const;

  /// Whether it is the class or function `module`.`name`.
  bool is_global(std::string_view module, std::string_view name) const;
  /// The module and name of a global, or of an object's callable. Empty for any other value.
  std::string_view module() const;
  std::string_view name() const;

  /// The dict itself, the items of a dict subclass, or else the attributes of an object.
  std::optional<Value> mapping() const;
  /// The value under a string key in mapping().
  std::optional<Value> find(std::string_view key) const;
  Value at(std::string_view key) const;

 private:
  friend class Document;
  Value(Type type, std::int64_t integer) : integer_(integer), type_(type) {}

  // A node is a 32-bit size, then its text or its items. A global has the length of its module
  // after its text. A container that has grown sets `moved`, and has the address of its items.
  static constexpr std::uint32_t moved = 1U << 31;
  std::byte* node() const { return std::bit_cast<std::byte*>(+integer_); }
  [[noreturn]] static void fail(std::string_view expected);

  std::int64_t integer_ = 0;
  Type type_ = Type::none;
};

inline std::int64_t Value::integer() const {
  if (!is(Type::integer) && !is(Type::boolean) && !is(Type::extension)) fail("an integer");
  return integer_;
}

inline std::string_view Value::text() const {
  if (type_ < Type::big_integer || has_items()) fail("a string");
  return {reinterpret_cast<const char*>(node() + 4), load<std::uint32_t>(node())};
}

inline std::span<Value> Value::items() const {
  if (!has_items()) fail("a container");
  const auto size = load<std::uint32_t>(node());
  if ((size & moved) != 0)
    return {std::bit_cast<Value*>(load<std::uintptr_t>(node() + 4)), size - moved};
  return {reinterpret_cast<Value*>(node() + 4), size};
}

inline Value Value::operator[](std::size_t index) const {
  const std::span<const Value> all = items();
  if (index >= all.size()) fail("a longer sequence");
  return all[index];
}

/// A span of values that also converts from a braced list.
struct Values : std::span<const Value> {
  using span::span;
  Values(span values) : span(values) {}
  Values(std::initializer_list<Value> values) : span(values.begin(), values.size()) {}
};

/// Owns the nodes that values refer to. A Value is valid as long as its Document.
class Document {
 public:
  Document() = default;
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  Value text(std::string_view text, Type type = Type::text);
  Value global(std::string_view module, std::string_view name);
  Value node(Type type, Values items = {});
  /// The object `function(*arguments)`.
  Value call(Value function, Values arguments);
  /// An OrderedDict of the keys and values in `dict`.
  Value ordered_dict(Value dict);

  void append(Value container, Values items);
  /// Drops all but the first `size` items.
  static void truncate(Value container, std::size_t size);

  /// How many bytes of files its parsers have read into it.
  std::uint64_t parsed_bytes = 0;

  std::size_t node_count() const { return node_count_; }
  /// Every persistent reference made so far.
  const std::vector<Value>& persistent() const { return persistent_; }

 private:
  /// A node of `size` characters or items, with `bytes` of room for them.
  Value allocate(Type type, std::size_t size, std::size_t bytes);

  Arena arena_;
  std::size_t node_count_ = 0;
  std::vector<Value> persistent_;
  Value ordered_dict_class_;
};

/// Reads one pickle of any protocol, and leaves the cursor just after it. Throws data_loss.
Value parse(Cursor& cursor, Document& document);

/// The same for a file whose arrays lie in the pickle itself. Long strings become Type::unread, but
/// for the keys of dicts. One of joblib's arrays gets its bytes, or the pickled array that follows
/// it, as its `appended` item.
Value parse_in_place(Cursor& cursor, Document& document);

/// Whether the first bytes of a file are those of a pickled container or object.
bool starts_like_pickle(std::string_view head);

/// Writes protocol 2, the only one that torch's `weights_only` loader reads.
std::string serialize(Value root);

}  // namespace tensorgraft::pickle
