#include "containers/json.h"

#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace tensorgraft {

/// Takes nlohmann's events. Its own tree would drop repeated keys and lose the order.
class Json::Builder {
 public:
  explicit Builder(const Taker& take) : take_(take) {}

  bool null() { return add(make(Type::null)); }
  bool boolean(bool value) { return add(make(Type::boolean, value ? 1 : 0)); }
  bool number_integer(std::int64_t value) { return add(make(Type::integer, value)); }
  bool number_unsigned(std::uint64_t value) {
    const auto integer = static_cast<std::int64_t>(value);
    return add(make(integer < 0 ? Type::real : Type::integer, integer));
  }
  bool number_float(double /*value*/, const std::string& /*text*/) { return add(make(Type::real)); }
  bool string(const std::string& text) {
    Json value = make(Type::string);
    value.string_ = text;
    return add(std::move(value));
  }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(const std::string& key) {
    key_ = key;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return start(Type::object); }
  bool start_array(std::size_t /*size*/) { return start(Type::array); }
  bool end_object() { return end(); }
  bool end_array() { return end(); }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const std::exception& error) {
    // Cut nlohmann's error number in front, and the text that it quotes behind.
    std::string_view message = error.what();
    message = message.substr(message.find(' ') + 1);
    throw data_loss("the JSON is truncated or invalid: {}",
                    printable(message.substr(0, message.find("; last read")).substr(0, 200)));
  }

  Json root;

 private:
  Json make(Type type, std::int64_t integer = 0) {
    Json value;
    value.type_ = type;
    value.integer_ = integer;
    value.key_ = std::exchange(key_, {});
    return value;
  }

  bool start(Type type) {
    if (std::ssize(open_) == limits::nesting) throw limit_exceeded("the JSON is nested too deeply");
    open_.push_back(make(type));
    open_.back().children_.reserve(3);
    return true;
  }

  bool end() {
    Json value = std::move(open_.back());
    open_.pop_back();
    return add(std::move(value));
  }

  bool add(Json&& value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (!take_ || !take_(value, open_.back(), open_.size())) {
      open_.back().children_.push_back(std::move(value));
    }
    return true;
  }

  const Taker& take_;
  std::vector<Json> open_;
  std::string key_;
};

Json Json::parse(std::string_view text, const Taker& take) {
  Builder builder(take);
  // nlohmann takes a NUL for the end of the input.
  if (text.find('\0') != std::string_view::npos) throw data_loss("the JSON holds a NUL byte");
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.root);
}

const Json& Json::as(Type type) const {
  if (type_ == type) return *this;
  constexpr std::array names{"null",     "true or false", "an integer", "a fraction",
                             "a string", "a list",        "an object"};
  throw data_loss("{} should be {}, not {}", key_.empty() ? "a JSON value" : in_quotes(key_),
                  names.at(static_cast<std::size_t>(type)),
                  names.at(static_cast<std::size_t>(type_)));
}

bool Json::boolean() const { return as(Type::boolean).integer_ != 0; }
std::int64_t Json::integer() const { return as(Type::integer).integer_; }
const std::string& Json::string() const { return as(Type::string).string_; }
const std::vector<Json>& Json::array() const { return as(Type::array).children_; }
const std::vector<Json>& Json::object() const { return as(Type::object).children_; }

std::vector<std::int64_t> Json::integers() const {
  std::vector<std::int64_t> values;
  values.reserve(array().size());
  for (const Json& item : array()) {
    if (item.type_ != Type::integer)
      throw data_loss("{} should hold only integers", in_quotes(key_));
    values.push_back(item.integer_);
  }
  return values;
}

const Json* Json::find(std::string_view key) const {
  for (const Json& member : std::views::reverse(object())) {
    if (member.key_ == key) return member.type_ == Type::null ? nullptr : &member;
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* member = find(key)) return *member;
  throw data_loss("{} is missing", in_quotes(key));
}

}  // namespace tensorgraft
