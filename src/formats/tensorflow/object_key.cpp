#include "formats/tensorflow/object_key.h"

#include "base/text.h"

namespace tensorgraft::tensorflow {
namespace {

/// In a key, `.` is written `..` and `/` is written `.S`.
std::string unescaped(std::string_view segment) {
  std::string name;
  for (std::size_t i = 0; i < segment.size(); ++i) {
    const std::string_view pair = segment.substr(i, 2);
    name += pair == ".S" ? '/' : segment[i];
    if (pair == ".S" || pair == "..") ++i;
  }
  return name;
}

ObjectPath parse_path(std::string_view text) {
  ObjectPath path;
  if (text.empty()) return path;
  for (const std::string_view segment : split(text, '/')) path.push_back(unescaped(segment));
  return path;
}

}  // namespace

std::optional<ObjectKey> ObjectKey::parse(std::string_view key) {
  const std::size_t attribute = key.find(attribute_mark);
  if (attribute == std::string_view::npos) return std::nullopt;
  const std::string_view object = key.substr(0, attribute);
  const std::size_t slot = object.find(slot_mark);
  ObjectKey parsed;
  parsed.attribute = unescaped(key.substr(attribute + attribute_mark.size()));
  parsed.path = parse_path(object.substr(0, slot));
  if (slot == std::string_view::npos) return parsed;
  parsed.optimizer = parse_path(object.substr(slot + slot_mark.size()));
  if (parsed.optimizer.empty()) return std::nullopt;
  parsed.slot = parsed.optimizer.back();
  parsed.optimizer.pop_back();
  if (parsed.optimizer == ObjectPath{""}) parsed.optimizer.clear();
  return parsed;
}

}  // namespace tensorgraft::tensorflow
