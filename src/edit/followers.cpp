#include "edit/followers.h"

#include "base/names.h"
#include "formats/tensorflow/object_key.h"

namespace tensorgraft {
namespace {

std::string_view path_of(std::string_view name) {
  if (name.ends_with(tensorflow::variable_suffix))
    name.remove_suffix(tensorflow::variable_suffix.size());
  return name;
}

}  // namespace

std::string leader_of(const Entry& entry) {
  if (entry.role != Role::weight) return entry.variable;
  const std::string_view path = path_of(entry.name);
  if (!path.ends_with("verage") || !tensorflow::is_moving_average(last_segment(path, '/')))
    return {};
  const std::size_t mark = path.find(tensorflow::slot_mark);
  if (mark != std::string_view::npos)
    return std::string(path.substr(0, mark)) += tensorflow::variable_suffix;
  return path == entry.name ? std::string(parent_of(path, '/')) : std::string();
}

std::optional<std::string> follower_name(std::string_view name, std::string_view leader,
                                         std::string_view new_leader) {
  // It is `[SCOPE/]VARIABLE/...`.
  const std::string stem = std::string(path_of(leader)) += '/';
  std::size_t start = name.starts_with(stem) ? 0 : name.rfind('/' + stem);
  if (start == std::string_view::npos) return std::nullopt;
  if (!name.starts_with(stem)) ++start;
  return std::string(name.substr(0, start))
      .append(path_of(new_leader))
      .append(name.substr(start + stem.size() - 1));
}

}  // namespace tensorgraft
