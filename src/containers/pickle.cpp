#include "containers/pickle.h"

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "containers/pickle_opcodes.h"

namespace tensorgraft::pickle {
namespace {

void expect(bool holds, std::string_view what) {
  if (!holds)
    throw data_loss("the pickle is damaged: {} is expected, and something else found", what);
}

std::string_view global_of(Value value) {
  if (value.is(Type::object)) value = value[callable];
  return value.is(Type::global) ? std::string_view(value.text()) : std::string_view();
}

/// Protocol 2 has no bytes, and writes them as text with a character for each byte.
std::optional<std::string> from_latin1(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  while (!text.empty()) {
    const std::size_t length = (text[0] & 0x80) == 0 ? 1 : utf8_length(text);
    if (length == 0 || (length > 1 && (text[0] & 0xfc) != 0xc0)) return std::nullopt;
    bytes += length == 1 ? text[0] : static_cast<char>(text[0] << 6 | (text[1] & 0x3f));
    text.remove_prefix(length);
  }
  return bytes;
}

}  // namespace

std::int64_t Value::integer() const {
  expect(is(Type::integer) || is(Type::boolean) || is(Type::extension), "an integer");
  return integer_;
}

double Value::real() const {
  return is(Type::real) ? std::bit_cast<double>(integer_) : static_cast<double>(integer());
}

const std::string& Value::text() const {
  expect(identity() != nullptr && !has_items(), "a string");
  return *static_cast<const std::string*>(node_);
}

std::vector<Value>& Value::items() const {
  expect(has_items(), "a container");
  return *static_cast<std::vector<Value>*>(node_);
}

Value Value::operator[](std::size_t index) const {
  expect(index < items().size(), "a longer sequence");
  return items()[index];
}

bool Value::is_global(std::string_view module_name, std::string_view own_name) const {
  return is(Type::global) && name() == own_name && module() == module_name;
}

std::string_view Value::module() const { return parent_of(global_of(*this), '\n'); }
std::string_view Value::name() const { return last_segment(global_of(*this), '\n'); }

std::optional<Value> Value::mapping() const {
  if (is(Type::dict)) return *this;
  if (!is(Type::object)) return std::nullopt;
  Value attributes = (*this)[state];
  // A class with __slots__ has the pair (attributes, slots).
  if (attributes.is(Type::tuple) && attributes.items().size() == 2) attributes = attributes[0];
  for (const Value part : {(*this)[assigned], attributes}) {
    if (part.is(Type::dict)) return part;
  }
  return std::nullopt;
}

std::optional<Value> Value::find(std::string_view key) const {
  const std::optional<Value> dict = mapping();
  for (std::size_t end = dict ? dict->items().size() : 0; dict && end > 0; end -= 2) {
    const Value other = dict->items()[end - 2];
    if (other.is_string() && other.text() == key) return dict->items()[end - 1];
  }
  return std::nullopt;
}

Value Value::at(std::string_view key) const {
  if (const std::optional<Value> value = find(key)) return *value;
  throw data_loss("the pickle is damaged: {} is missing", in_quotes(key));
}

Value Document::text(std::string text, Type type) {
  Value value(type, 0);
  value.node_ = &texts_.emplace_back(std::move(text));
  return value;
}

Value Document::global(std::string_view module, std::string_view name) {
  return text(formatted("{}\n{}", module, name), Type::global);
}

Value Document::node(Type type, std::vector<Value> items) {
  Value value(type, 0);
  value.node_ = &nodes_.emplace_back(std::move(items));
  if (type == Type::persistent) persistent_.push_back(value);
  return value;
}

Value Document::call(Value function, std::vector<Value> arguments) {
  std::vector<Value> parts(part_count);
  parts[callable] = function;
  parts[maker] = Value::of_integer(static_cast<std::int64_t>(Opcode::REDUCE));
  parts[Part::arguments] = node(Type::tuple, std::move(arguments));
  return node(Type::object, std::move(parts));
}

Value Document::ordered_dict(Value dict) {
  if (ordered_dict_class_.is(Type::none))
    ordered_dict_class_ = global("collections", "OrderedDict");
  const Value object = call(ordered_dict_class_, {});
  object.items()[assigned] = dict;
  return object;
}

std::optional<std::string> bytes_in(Value value) {
  if (value.is(Type::object) && (value.name() == "bytearray" || value.name() == "bytes")) {
    if (value[arguments].items().empty()) return "";
    value = value[arguments][0];
    if (value.is(Type::text)) return from_latin1(value.text());
  }
  if (value.is(Type::object) && value[callable].is_global("_codecs", "encode")) {
    return from_latin1(value[arguments][0].text());
  }
  if (value.is(Type::bytes) || value.is(Type::bytearray) || value.is(Type::old_string)) {
    return value.text();
  }
  return std::nullopt;
}

}  // namespace tensorgraft::pickle
