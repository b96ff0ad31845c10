#include <algorithm>
#include <array>
#include <charconv>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/pickle.h"
#include "codec/pickle_bytes.h"
#include "codec/pickle_joblib.h"
#include "codec/pickle_opcodes.h"

namespace tensorgraft::pickle {
namespace {

/// Python's own limit on the digits of an integer that is parsed from text.
constexpr std::size_t longest_decimal = 4300;
/// parse_in_place() leaves a longer string in the file.
constexpr std::uint64_t longest_read = 256;
/// joblib pickles an array of objects by itself, in the middle of the pickle around it.
constexpr int deepest_pickle = 2;

Error malformed(std::string_view what) { return data_loss("the pickle is damaged: {}", what); }

/// The little-endian two's complement of a decimal number.
std::string from_decimal(std::string_view digits) {
  const bool negative = digits.starts_with('-');
  digits.remove_prefix(negative ? 1 : 0);
  if (digits.empty() || digits.size() > longest_decimal || !std::ranges::all_of(digits, is_digit)) {
    throw malformed("a number is malformed");
  }
  std::string bytes((digits.size() / 2) + 1, '\0');
  for (const char digit : digits) {
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return bytes;
}

/// The pickle virtual machine. It records each call as a Type::object instead of making it.
class Parser {
 public:
  /// With a `depth` of 0, every string is read. Otherwise long ones stay in the file, and `depth`
  /// counts this pickle and those around it.
  Parser(Cursor& cursor, Document& document, int depth)
      : cursor_(cursor),
        document_(document),
        depth_(depth),
        start_(cursor.position()),
        most_bytes_(limits::inflation(cursor.source()->outermost().size())) {}

  Value run() {
    for (;;) {
      const auto opcode = cursor_.fixed<Opcode>();
      if (opcode == Opcode::STOP) {
        document_.parsed_bytes += bytes_read();
        return pop();
      }
      require_room();
      if (!step_scalar(opcode) && !step_container(opcode) && !step_object(opcode) &&
          !step_stack(opcode)) {
        throw malformed(formatted("{:#04x} is no opcode", static_cast<unsigned>(opcode)));
      }
    }
  }

 private:
  using enum Opcode;

  // Each step returns false for an opcode of another group. So the helpers that push return true.

  bool step_scalar(Opcode opcode) {
    switch (opcode) {
      case NONE: return push({});
      case NEWTRUE:
      case NEWFALSE: return push(Value::of_bool(opcode == NEWTRUE));
      case BININT1: return push(Value::of_integer(cursor_.fixed<std::uint8_t>()));
      case BININT2: return push(Value::of_integer(cursor_.fixed<std::uint16_t>()));
      case BININT: return push(Value::of_integer(cursor_.fixed<std::int32_t>()));
      case LONG1: return push(integer(sized<std::uint8_t>()));
      case LONG4: return push(integer(sized<std::uint32_t>()));
      case INT:
      case LONG: return push(decimal(line()));
      case BINFLOAT:
        return push(Value::of_real(
            std::bit_cast<double>(__builtin_bswap64(cursor_.fixed<std::uint64_t>()))));
      case FLOAT: return push(Value::of_real(number<double>(line())));
      case SHORT_BINUNICODE: return push_sized<std::uint8_t>(Type::text);
      case BINUNICODE: return push_sized<std::uint32_t>(Type::text);
      case BINUNICODE8: return push_sized<std::uint64_t>(Type::text);
      case UNICODE: return push_line(Type::text);
      case SHORT_BINSTRING: return push_sized<std::uint8_t>(Type::old_string);
      case BINSTRING: return push_sized<std::uint32_t>(Type::old_string);
      case STRING: return push_line(Type::old_string);
      case SHORT_BINBYTES: return push_sized<std::uint8_t>(Type::bytes);
      case BINBYTES: return push_sized<std::uint32_t>(Type::bytes);
      case BINBYTES8: return push_sized<std::uint64_t>(Type::bytes);
      case BYTEARRAY8: return push_sized<std::uint64_t>(Type::bytearray);
      default: return false;
    }
  }

  bool step_container(Opcode opcode) {
    switch (opcode) {
      case EMPTY_TUPLE: return push_tuple({});
      case TUPLE1: return push_tuple(pop(1));
      case TUPLE2: return push_tuple(pop(2));
      case TUPLE3: return push_tuple(pop(3));
      case TUPLE: return push_tuple(pop_to_mark());
      case EMPTY_LIST: return push_node(Type::list, {});
      case LIST: return push_node(Type::list, pop_to_mark());
      case APPEND: return extend(pop(1), Type::list);
      case APPENDS: return extend(pop_to_mark(), Type::list);
      case EMPTY_DICT: return push_node(Type::dict, {});
      case DICT: {
        const Values items = pop_to_mark();
        return push_node(Type::dict, {}) && extend(items, Type::dict);
      }
      case SETITEM: return extend(pop(2), Type::dict);
      case SETITEMS: return extend(pop_to_mark(), Type::dict);
      case EMPTY_SET: return push_node(Type::set, {});
      case ADDITEMS: return extend(pop_to_mark(), Type::set);
      case FROZENSET: return push_node(Type::frozenset, pop_to_mark());
      default: return false;
    }
  }

  bool step_object(Opcode opcode) {
    switch (opcode) {
      case GLOBAL: return push(global_from_lines());
      case STACK_GLOBAL: {
        const Values names = pop(2);
        return push(global(names[0].text(), names[1].text()));
      }
      case EXT1: return push(Value::of_integer(cursor_.fixed<std::uint8_t>(), Type::extension));
      case EXT2: return push(Value::of_integer(cursor_.fixed<std::uint16_t>(), Type::extension));
      case EXT4: return push(Value::of_integer(cursor_.fixed<std::int32_t>(), Type::extension));
      case REDUCE:
      case NEWOBJ:
      case NEWOBJ_EX: {
        const Value keywords = opcode == NEWOBJ_EX ? pop() : Value();
        const Value arguments = pop();
        return push_object(opcode, pop(), arguments, keywords);
      }
      case INST:
      case OBJ: {
        const Values items = pop_to_mark();
        if (opcode == INST) {
          return push_object(OBJ, global_from_lines(), document_.node(Type::tuple, items), {});
        }
        if (items.empty()) throw malformed("an object has no class");
        return push_object(OBJ, items[0], document_.node(Type::tuple, items.subspan(1)), {});
      }
      case BUILD: {
        const Value built = pop();
        if (!top().is(Type::object)) throw malformed("state is given to what is no object");
        top().items()[state] = built;
        if (depth_ > 0 && top().name() == "NumpyArrayWrapper") take_joblib_array(top());
        return true;
      }
      case PERSID: return push_text(line(), Type::text) && push_persistent();
      case BINPERSID: return push_persistent();
      default: return false;
    }
  }

  bool step_stack(Opcode opcode) {
    switch (opcode) {
      case PROTO:
        if (const int protocol = cursor_.fixed<std::uint8_t>(); protocol > 5) {
          throw unimplemented("pickle protocol {} is not known", protocol);
        }
        return true;
      case FRAME: cursor_.skip(8); return true;
      case READONLY_BUFFER: return true;
      case NEXT_BUFFER:
        throw unimplemented("the pickle's arrays were saved apart from it, with buffer_callback");
      case MARK: marks_.push_back(stack_.size()); return true;
      // With nothing above the last mark, POP takes the mark itself.
      case POP: stack_.size() > floor() ? pop(1) : pop_to_mark(); return true;
      case POP_MARK: pop_to_mark(); return true;
      case DUP: return push(top());
      case MEMOIZE: return remember(memo_.size());
      case BINPUT: return remember(cursor_.fixed<std::uint8_t>());
      case LONG_BINPUT: return remember(cursor_.fixed<std::uint32_t>());
      case PUT: return remember(number<std::uint32_t>(line()));
      case BINGET: return recall(cursor_.fixed<std::uint8_t>());
      case LONG_BINGET: return recall(cursor_.fixed<std::uint32_t>());
      case GET: return recall(number<std::uint32_t>(line()));
      default: return false;
    }
  }

  template <typename Size>
  std::string_view sized() {
    return cursor_.take(cursor_.fixed<Size>());
  }

  std::string line() {
    std::string text;
    for (char c = 0; (c = cursor_.fixed<char>()) != '\n'; require_room()) text += c;
    return text;
  }

  std::uint64_t bytes_read() const { return cursor_.position() - start_ - unread_bytes_; }

  /// What has been read is in memory, and a compressed file can hold far more than its size.
  void require_room() const {
    if (document_.parsed_bytes + bytes_read() > most_bytes_)
      throw limit_exceeded("the pickle inflates to far more than the file holds. Unpack it first");
  }

  Value leave_in_file(const Unread& string) {
    unread_bytes_ += string.size;
    return document_.text(encoded(string), Type::unread);
  }

  Value read_from_file(const Unread& string) {
    // The memo may repeat one long key any number of times, so each reading counts.
    document_.parsed_bytes += string.size;
    require_room();
    return document_.text(
        decoded_string(cursor_.source()->read_string(string.offset, string.size), string.encoding),
        string.type);
  }

  template <typename Size>
  bool push_sized(Type type) {
    const auto size = static_cast<std::uint64_t>(cursor_.fixed<Size>());
    if (depth_ == 0 || size <= longest_read) return push_text(cursor_.take(size), type);
    const Encoding encoding = type == Type::text ? Encoding::utf8 : Encoding::plain;
    return push(leave_in_file({cursor_.range(size).offset, size, encoding, type}));
  }

  /// Protocol 0's strings end with their line, and its str has quotes.
  bool push_line(Type type) {
    const Encoding encoding = type == Type::text ? Encoding::raw_unicode : Encoding::repr;
    const std::uint64_t quotes = type == Type::text ? 0 : 1;
    const std::uint64_t start = cursor_.position();
    std::string text;
    for (char c = 0; (c = cursor_.fixed<char>()) != '\n';) {
      if (depth_ == 0) require_room();
      if (depth_ == 0 || text.size() <= longest_read) text += c;
    }
    if (text.size() < 2 * quotes) throw malformed("a string has no quotes");
    const std::uint64_t size = cursor_.position() - 1 - start - (2 * quotes);
    if (depth_ > 0 && text.size() > longest_read)
      return push(leave_in_file({start + quotes, size, encoding, type}));
    return push_text(decoded_string(std::string_view(text).substr(quotes, size), encoding), type);
  }

  void take_joblib_array(Value wrapper) {
    const std::optional<std::uint64_t> size = joblib_array_bytes(wrapper);
    if (!size) {
      if (depth_ == deepest_pickle) throw malformed("joblib's arrays are nested");
      const std::uint64_t start = cursor_.position();
      wrapper.items()[appended] = Parser(cursor_, document_, depth_ + 1).run();
      unread_bytes_ += cursor_.position() - start;
      return;
    }
    if (has_joblib_padding(wrapper)) cursor_.skip(cursor_.fixed<std::uint8_t>());
    wrapper.items()[appended] =
        leave_in_file({cursor_.range(*size).offset, *size, Encoding::plain, Type::bytes});
  }

  template <typename T>
  static T number(std::string_view text) {
    T value{};
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      throw malformed("a number is malformed");
    }
    return value;
  }

  Value decimal(std::string_view text) {
    if (text == "00" || text == "01") return Value::of_bool(text == "01");
    return integer(from_decimal(text.substr(0, text.find('L'))));
  }

  Value integer(std::string_view bytes) {
    const char sign = !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xff' : '\0';
    // Drop the bytes that only repeat the sign.
    while (bytes.size() > 1 && bytes.back() == sign &&
           (bytes[bytes.size() - 2] & 0x80) == (sign & 0x80)) {
      bytes.remove_suffix(1);
    }
    std::string wide(bytes);
    if (wide.size() > 8) return document_.text(wide, Type::big_integer);
    wide.resize(8, sign);
    return Value::of_integer(load<std::int64_t>(wide.data()));
  }

  Value global_from_lines() {
    const std::string module = line();
    return global(module, line());
  }

  Value global(std::string_view module, std::string_view name) {
    // The memo lets two bytes repeat a long string, so bound the length. A line break in a name
    // would change the meaning of the pickle that we write.
    constexpr std::size_t longest = 1024;
    if (module.size() + name.size() > longest || contains(module, "\n") || contains(name, "\n")) {
      throw malformed("a class has an impossible name");
    }
    return document_.global(module, name);
  }

  bool push(Value value) {
    stack_.push_back(value);
    return true;
  }

  bool push_text(std::string_view text, Type type) { return push(document_.text(text, type)); }

  bool push_node(Type type, Values items) { return push(document_.node(type, items)); }

  /// Shares equal tuples of integers: most tensors repeat the sizes and strides of an earlier one.
  bool push_tuple(Values items) {
    std::size_t hash = items.size();
    for (const Value item : items) {
      if (!item.is(Type::integer)) return push_node(Type::tuple, items);
      hash = (hash * 31) + static_cast<std::size_t>(item.integer());
    }
    Value& known = tuples_of_integers_[hash % tuples_of_integers_.size()];
    if (!known.has_items() ||
        !std::ranges::equal(known.items(), items, {}, &Value::integer, &Value::integer)) {
      known = document_.node(Type::tuple, items);
    }
    return push(known);
  }

  bool push_object(Opcode opcode, Value function, Value arguments, Value keywords) {
    if (!arguments.is(Type::tuple)) throw malformed("a call has no tuple of arguments");
    return push_node(Type::object, {function,
                                    Value::of_integer(static_cast<std::int64_t>(opcode)),
                                    arguments,
                                    keywords,
                                    {},
                                    {},
                                    {}});
  }

  bool push_persistent() {
    const Value id = pop();
    // Old torch files name a class of modules as ("module", class, file, source).
    const bool names_class = id.is(Type::tuple) && id.items().size() == 4 && id[0].is_string() &&
                             id[0].text() == "module";
    return names_class ? push(id[1]) : push_node(Type::persistent, {id});
  }

  /// Adds to the container on top, which may be an object of a subclass.
  bool extend(Values items, Type type) {
    Value target = top();
    if (target.is(Type::object) && type != Type::set) {
      Value& part = target.items()[type == Type::dict ? assigned : appended];
      if (part.is(Type::none)) part = document_.node(type);
      target = part;
    }
    if (!target.is(type) || (type == Type::dict && items.size() % 2 != 0)) {
      throw malformed("items are added to what cannot hold them");
    }
    document_.append(target, items);
    const std::span<Value> added = target.items().last(items.size());
    for (std::size_t i = 0; depth_ > 0 && type == Type::dict && i < added.size(); i += 2) {
      if (added[i].is(Type::unread)) added[i] = read_from_file(Unread::of(added[i]));
    }
    return true;
  }

  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  Value top() const {
    if (stack_.size() == floor()) throw malformed("its stack is empty");
    return stack_.back();
  }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  /// The result is valid until the next call.
  Values pop(std::size_t count) {
    if (stack_.size() - floor() < count) throw malformed("its stack is empty");
    popped_.assign(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped_;
  }

  Values pop_to_mark() {
    if (marks_.empty()) throw malformed("a mark is missing");
    const Values values = pop(stack_.size() - floor());
    marks_.pop_back();
    return values;
  }

  bool remember(std::uint64_t index) {
    // Picklers number the memo from 0, so a valid index is below the number of bytes read.
    if (index > bytes_read() + 256) throw malformed("a memo index is out of range");
    if (index >= memo_.capacity()) reserve_large(memo_, 4 * index);
    if (index > memo_.size()) memo_.resize(index);
    (index == memo_.size() ? memo_.emplace_back() : memo_[index]) = top();
    return true;
  }

  bool recall(std::uint64_t index) {
    if (index >= memo_.size()) throw malformed("a memo index is out of range");
    return push(memo_[index]);
  }

  Cursor& cursor_;
  Document& document_;
  int depth_;
  std::uint64_t start_;
  std::uint64_t most_bytes_;
  std::uint64_t unread_bytes_ = 0;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> popped_;
  std::vector<Value> memo_;
  std::array<Value, 127> tuples_of_integers_{};
};

}  // namespace

Value parse(Cursor& cursor, Document& document) { return Parser(cursor, document, 0).run(); }

Value parse_in_place(Cursor& cursor, Document& document) {
  return Parser(cursor, document, 1).run();
}

}  // namespace tensorgraft::pickle
