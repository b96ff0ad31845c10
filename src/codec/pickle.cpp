#include "codec/pickle.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/errors.h"
#include "base/text.h"
#include "codec/pickle_opcodes.h"

namespace tensorgraft::pickle {
namespace {

Value callable_of(Value value) { return value.is(Type::object) ? value[callable] : value; }

std::size_t module_size(std::string_view global) {
  return load<std::uint32_t>(global.data() + global.size());
}

void require_size(std::size_t size) {
  if (size >> 31 != 0) throw limit_exceeded("a value in the pickle is larger than 2 GiB");
}

}  // namespace

void Value::fail(std::string_view expected) {
  throw data_loss("the pickle is damaged: {} is expected, and something else found", expected);
}

double Value::real() const {
  return is(Type::real) ? std::bit_cast<double>(+integer_) : static_cast<double>(integer());
}

bool Value::is_global(std::string_view module_name, std::string_view own_name) const {
  return is(Type::global) && name() == own_name && module() == module_name;
}

std::string_view Value::module() const {
  const Value global = callable_of(*this);
  return global.is(Type::global) ? global.text().substr(0, module_size(global.text())) : "";
}

std::string_view Value::name() const {
  const Value global = callable_of(*this);
  return global.is(Type::global) ? global.text().substr(module_size(global.text()) + 1) : "";
}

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

Value Document::allocate(Type type, std::size_t size, std::size_t bytes) {
  require_size(size);
  std::byte* node = arena_.allocate(4 + bytes);
  store(node, static_cast<std::uint32_t>(size));
  return {type, std::bit_cast<std::int64_t>(node)};
}

Value Document::text(std::string_view text, Type type) {
  const Value value = allocate(type, text.size(), text.size());
  std::ranges::copy(bytes_of(text), value.node() + 4);
  return value;
}

Value Document::global(std::string_view module, std::string_view name) {
  const std::string path = formatted("{}\n{}", module, name);
  const Value value = text(path + encoded(static_cast<std::uint32_t>(module.size())), Type::global);
  store(value.node(), static_cast<std::uint32_t>(path.size()));
  return value;
}

Value Document::node(Type type, Values items) {
  const Value value = allocate(type, items.size(), std::max(items.size_bytes(), sizeof(void*)));
  std::ranges::uninitialized_copy(items, value.items());
  ++node_count_;
  if (type == Type::persistent) persistent_.push_back(value);
  return value;
}

Value Document::call(Value function, Values arguments) {
  std::array<Value, field_count> fields{};
  fields[callable] = function;
  fields[maker] = Value::of_integer(static_cast<std::int64_t>(Opcode::REDUCE));
  fields[ObjectField::arguments] = node(Type::tuple, arguments);
  return node(Type::object, fields);
}

void Document::append(Value container, Values items) {
  const std::span<Value> old = container.items();
  const std::size_t size = old.size() + items.size();
  require_size(size);
  // Items that have moved out of their node have room up to the next power of two.
  const bool has_moved = (load<std::uint32_t>(container.node()) & Value::moved) != 0;
  Value* all = old.data();
  if (!has_moved || size > std::bit_ceil(old.size())) {
    all = reinterpret_cast<Value*>(arena_.allocate(std::bit_ceil(size) * sizeof(Value)));
    std::uninitialized_copy_n(old.data(), old.size(), all);
  }
  std::uninitialized_copy_n(items.begin(), items.size(), all + old.size());
  store(container.node(), static_cast<std::uint32_t>(size) | Value::moved);
  store(container.node() + 4, std::bit_cast<std::uintptr_t>(all));
}

void Document::truncate(Value container, std::size_t size) {
  const auto kept = static_cast<std::uint32_t>(std::min(size, container.items().size()));
  store(container.node(), kept | (load<std::uint32_t>(container.node()) & Value::moved));
}

Value Document::ordered_dict(Value dict) {
  if (ordered_dict_class_.is(Type::none))
    ordered_dict_class_ = global("collections", "OrderedDict");
  const Value object = call(ordered_dict_class_, {});
  object.items()[assigned] = dict;
  return object;
}

bool starts_like_pickle(std::string_view head) {
  if (head.size() < 3) return false;
  if (head[0] == '\x80') return head[1] >= 2 && head[1] <= 5;
  // Protocols 0 and 1 have no mark of their own. A tuple starts with "(" and then its first item.
  const bool has_mark = head[0] == '(';
  head.remove_prefix(std::min(head.find_first_not_of('('), head.size()));
  if (head.starts_with("}q") || head.starts_with("]q")) return true;
  if (has_mark && (head.starts_with("dp") || head.starts_with("lp"))) return true;
  const std::vector<std::string_view> lines = split(head, '\n');
  return head.starts_with('c') && lines.size() > 2 &&
         (lines[1].starts_with("_reconstruct") || lines[0] == "ccollections");
}

}  // namespace tensorgraft::pickle
