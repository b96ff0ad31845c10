#include "base/errors.h"
#include "base/hash_index.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/pickle.h"
#include "codec/pickle_opcodes.h"

namespace tensorgraft::pickle {
namespace {

/// Emits values in the order of Python's own pickler, which objects with reference cycles rely on.
class Serializer {
 public:
  std::string run(Value root) {
    put(PROTO, "\x02");
    save(root);
    put(STOP);
    return std::move(out_);
  }

 private:
  using enum Opcode;

  void put(Opcode opcode, std::string_view operand = {}) {
    out_ += static_cast<char>(opcode);
    out_ += operand;
  }

  template <typename Size>
  void put_sized(Opcode opcode, std::string_view bytes) {
    if (bytes.size() >> 31 != 0) throw limit_exceeded("a value in the pickle is larger than 2 GiB");
    put(opcode, encoded(static_cast<Size>(bytes.size())));
    out_ += bytes;
  }

  void put_sized(Opcode short_form, Opcode long_form, std::string_view bytes) {
    bytes.size() < 256 ? put_sized<std::uint8_t>(short_form, bytes)
                       : put_sized<std::uint32_t>(long_form, bytes);
  }

  void put_index(Opcode short_form, Opcode long_form, std::uint32_t index) {
    index < 256 ? put(short_form, encoded(static_cast<std::uint8_t>(index)))
                : put(long_form, encoded(index));
  }

  bool recall(Value value) {
    const std::optional<std::size_t> known = memo_index_.find(
        hash_of(value.identity()), [&](std::size_t i) { return memo_[i] == value.identity(); });
    if (known) put_index(BINGET, LONG_BINGET, *known);
    return known.has_value();
  }

  /// Memoizes the value on the stack. If a cycle has memoized it already, replaces it by
  /// that copy and returns false.
  bool remember(Value value) {
    const std::size_t known =
        memo_index_.add(hash_of(value.identity()), memo_.size(),
                        [&](std::size_t i) { return memo_[i] == value.identity(); });
    if (known < memo_.size()) {
      put(POP);
      put_index(BINGET, LONG_BINGET, known);
      return false;
    }
    memo_.push_back(value.identity());
    put_index(BINPUT, LONG_BINPUT, known);
    return true;
  }

  void save(Value value) {
    if (value.identity() == nullptr) {
      save_scalar(value);
    } else if (recall(value)) {
      return;
    } else if (!value.has_items()) {
      save_text(value);
      remember(value);
    } else {
      if (++depth_ > limits::pickle_nesting)
        throw limit_exceeded("the pickle is nested too deeply");
      save_node(value);
      --depth_;
    }
  }

  void save_scalar(Value value) {
    if (value.is(Type::none)) return put(NONE);
    if (value.is(Type::real)) {
      return put(BINFLOAT, encoded(__builtin_bswap64(std::bit_cast<std::uint64_t>(value.real()))));
    }
    const std::int64_t number = value.integer();
    const auto narrow = static_cast<std::int32_t>(number);
    if (value.is(Type::boolean)) return put(number != 0 ? NEWTRUE : NEWFALSE);
    if (value.is(Type::extension)) return put(EXT4, encoded(narrow));
    if (number >= 0 && number < 256)
      return put(BININT1, encoded(static_cast<std::uint8_t>(number)));
    if (number == narrow) return put(BININT, encoded(narrow));
    put_sized<std::uint8_t>(LONG1, encoded(number));
  }

  void save_text(Value value) {
    switch (value.type()) {
      case Type::big_integer: return put_sized(LONG1, LONG4, value.text());
      case Type::old_string: return put_sized(SHORT_BINSTRING, BINSTRING, value.text());
      case Type::bytes: return save_bytes(value.text());
      case Type::global: return save_global(value.module(), value.name());
      case Type::bytearray:
        put(GLOBAL, "__builtin__\nbytearray\n");
        save_bytes(value.text());
        put(TUPLE1);
        return put(REDUCE);
      default: return put_sized<std::uint32_t>(BINUNICODE, value.text());
    }
  }

  void save_bytes(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) append_utf8(text, static_cast<unsigned char>(byte));
    put(GLOBAL, "_codecs\nencode\n");
    put_sized<std::uint32_t>(BINUNICODE, text);
    put_sized<std::uint32_t>(BINUNICODE, "latin1");
    put(TUPLE2);
    put(REDUCE);
  }

  /// Before protocol 4, a nested class is pickled as a call of getattr.
  void save_global(std::string_view module, std::string_view name) {
    const std::vector<std::string_view> path = split(name, '.');
    for (std::size_t i = 1; i < path.size(); ++i) put(GLOBAL, "__builtin__\ngetattr\n");
    put(GLOBAL, formatted("{}\n{}\n", module, path[0]));
    for (const std::string_view attribute : std::span(path).subspan(1)) {
      put_sized<std::uint32_t>(BINUNICODE, attribute);
      put(TUPLE2);
      put(REDUCE);
    }
  }

  void save_items(Value container, Opcode closer) {
    if (container.is(Type::none) || container.items().empty()) return;
    put(MARK);
    for (const Value item : container.items()) save(item);
    put(closer);
  }

  void save_node(Value value) {
    switch (value.type()) {
      case Type::list:
      case Type::dict:
        put(value.is(Type::list) ? EMPTY_LIST : EMPTY_DICT);
        remember(value);
        return save_items(value, value.is(Type::list) ? APPENDS : SETITEMS);
      case Type::object: return save_object(value);
      case Type::persistent: save(value[0]); return put(BINPERSID);
      case Type::tuple:
        if (value.items().empty()) return put(EMPTY_TUPLE);
        save_items(value, TUPLE);
        break;
      default:
        put(GLOBAL, value.is(Type::set) ? "__builtin__\nset\n" : "__builtin__\nfrozenset\n");
        put(EMPTY_LIST);
        save_items(value, APPENDS);
        put(TUPLE1);
        put(REDUCE);
    }
    remember(value);
  }

  void save_object(Value object) {
    const auto opcode = static_cast<Opcode>(object[maker].integer());
    if (opcode == OBJ) put(MARK);
    save(object[callable]);
    if (opcode == OBJ) {
      for (const Value argument : object[arguments].items()) save(argument);
    } else {
      save(object[arguments]);
    }
    if (opcode == NEWOBJ_EX) save(object[keywords]);
    put(opcode);
    if (!remember(object)) return;
    save_items(object[appended], APPENDS);
    save_items(object[assigned], SETITEMS);
    if (object[state].is(Type::none)) return;
    save(object[state]);
    put(BUILD);
  }

  std::string out_;
  std::vector<const void*> memo_;
  HashIndex memo_index_;
  int depth_ = 0;
};

}  // namespace

std::string serialize(Value root) { return Serializer().run(root); }

}  // namespace tensorgraft::pickle
