#include "base/slicing.h"

#include <algorithm>
#include <optional>

#include "base/box.h"
#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft {
namespace {

Error not_a_slice(std::string_view item) {
  return invalid_argument("{} is no index or slice. Write them as in NumPy, such as 0:4,:",
                          in_quotes(item));
}

std::optional<std::int64_t> number_in(std::string_view text) {
  text = trimmed(text);
  if (text.empty()) return std::nullopt;
  const std::optional<std::int64_t> number = parse_signed(text);
  if (!number) throw not_a_slice(text);
  return number;
}

Indices axis_of(std::string_view item, std::int64_t size) {
  const std::vector<std::string_view> parts = split(item, ':');
  const std::optional<std::int64_t> first = number_in(parts.front());
  if (parts.size() > 3) throw not_a_slice(item);
  if (parts.size() == 1) {
    if (!first) throw not_a_slice(item);
    if (*first < -size || *first >= size) {
      throw invalid_argument("index {} is outside an axis of size {}", *first, size);
    }
    return {.start = *first < 0 ? *first + size : *first, .count = 1, .dropped = true};
  }
  const auto bound = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const std::int64_t start = bound(first.value_or(0));
  const std::int64_t stop = bound(number_in(parts[1]).value_or(size));
  const std::int64_t step = parts.size() == 3 ? number_in(parts[2]).value_or(1) : 1;
  if (step <= 0) throw invalid_argument("the step of {} must be positive", in_quotes(item));
  return {start, step, stop > start ? divide_up(stop - start, step) : 0};
}

}  // namespace

std::vector<Indices> parse_slice(std::string_view slice, const Shape& shape) {
  slice = trimmed(slice);
  if (slice.starts_with('[') && slice.ends_with(']')) slice = slice.substr(1, slice.size() - 2);
  std::vector<std::string_view> items = split(slice, ',');
  std::ranges::transform(items, items.begin(), trimmed);
  if (!items.empty() && items.back().empty()) items.pop_back();
  auto rest = std::ranges::find(items, "...");
  if (rest != items.end()) rest = items.erase(rest);
  if (items.size() > shape.size()) {
    throw invalid_argument("the slice has {} axes, but the shape is {}", items.size(),
                           to_string(shape));
  }
  items.insert(rest, shape.size() - items.size(), ":");
  std::vector<Indices> selection;
  for (const std::string_view item : items)
    selection.push_back(axis_of(item, shape[selection.size()]));
  return selection;
}

}  // namespace tensorgraft
