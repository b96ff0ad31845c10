#include "codec/json.h"

#include <ranges>

#include "base/errors.h"
#include "base/text.h"
#include "codec/text_file.h"

namespace tensorgraft {

Json Json::parse(std::string_view text, const Taker& take) {
  JsonReader reader(text);
  Json root;
  root.read(reader, take, 0);
  reader.finish();
  return root;
}

void Json::read(JsonReader& reader, const Taker& take, std::size_t depth) {
  const auto add_child = [&](std::string_view key) {
    Json child;
    child.key_ = key;
    child.read(reader, take, depth + 1);
    if (!take || !take(child, *this, depth + 1)) children_.push_back(std::move(child));
  };
  std::string buffer;
  type_ = reader.peek();
  switch (type_) {
    case Type::boolean: integer_ = reader.boolean() ? 1 : 0; break;
    case Type::integer: integer_ = reader.integer(); break;
    case Type::string: string_ = reader.string(buffer); break;
    case Type::array: reader.items(key_, [&] { add_child({}); }); break;
    case Type::object: reader.members(key_, add_child); break;
    default: reader.skip();
  }
}

const Json& Json::as(Type type) const {
  if (type_ != type) throw wrong_json_type(key_, type, type_);
  return *this;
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

Json Json::read_file(const Source& file, const Taker& take) {
  return parse(strict_json(read_text(file)), take);
}

bool starts_json_object(std::string_view head) {
  return trimmed(strict_json(decode_text(head))).starts_with('{');
}

}  // namespace tensorgraft
