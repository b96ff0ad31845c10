#include "inspect/show/selection.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"
#include "tensor/stream.h"

namespace tensorgraft::show {
namespace {

constexpr std::int64_t elision_threshold = 1000;
constexpr std::int64_t most_shown = 1 << 20;

Error not_a_slice(std::string_view item) {
  return invalid_argument("{} is no index or slice. Write them as in NumPy, such as 0:4,:",
                          in_quotes(item));
}

std::optional<std::int64_t> number_in(std::string_view text) {
  text = trimmed(text);
  if (text.empty()) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure != std::errc() || end != text.end()) throw not_a_slice(text);
  return number;
}

Axis axis_of(std::string_view item, std::int64_t size) {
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
  return {start, step, stop > start ? ((stop - start - 1) / step) + 1 : 0};
}

Shape shown_shape(const Selection& selection) {
  Shape shape;
  for (const Axis& axis : selection) shape.push_back(axis.shown());
  return shape;
}

/// Where each shown element lies in the tensor, in C order.
void for_each_index(const Selection& selection, const std::function<void(const Shape&)>& visit) {
  const Shape shape = shown_shape(selection);
  if (element_count(shape) > most_shown) {
    throw limit_exceeded("{} are too many to show. Choose fewer with --slice",
                         counted(element_count(shape), "value"));
  }
  if (element_count(shape) == 0) return;
  Shape position(shape.size());
  Shape index(shape.size());
  do {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      index[axis] = selection[axis].index(position[axis]);
    }
    visit(index);
  } while (advance(position, shape));
}

}  // namespace

Selection select(std::string_view slice, const Shape& shape) {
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
  Selection selection;
  for (const std::string_view item : items)
    selection.push_back(axis_of(item, shape[selection.size()]));
  return selection;
}

void elide(Selection& selection) {
  if (element_count(shown_shape(selection)) <= elision_threshold) return;
  for (Axis& axis : selection) axis.elided = axis.count > 2 * Axis::edge;
}

std::string read_cells(const Tensor& tensor, const Selection& selection, const JobOptions& job) {
  Engine engine(job, 0);
  std::string cells;
  // Neighbours in a row are read together.
  std::optional<Box> run;
  const auto read_run = [&] {
    if (!run) return;
    const std::size_t known = cells.size();
    cells.resize(known + (element_count(run->size) * tensor.impl().cell_bytes()));
    read_dense(tensor.impl(), *run, mutable_bytes_of(cells).data() + known, engine.worker());
    engine.worker().advance(0);
  };
  for_each_index(selection, [&](const Shape& index) {
    if (run && std::equal(index.begin(), index.end() - 1, run->start.begin()) &&
        index.back() == run->start.back() + run->size.back()) {
      ++run->size.back();
      return;
    }
    read_run();
    run = Box{index, Shape(index.size(), 1)};
  });
  read_run();
  // With all of the tensor in hand, its checksum costs little more.
  if (cells.size() == tensor.bytes()) engine.verify();
  return cells;
}

std::vector<std::string> read_strings(const Tensor& tensor, const Selection& selection,
                                      const JobOptions& job) {
  const Shape strides = dense_strides(tensor.shape(), 1);
  std::vector<std::int64_t> wanted;
  for_each_index(selection,
                 [&](const Shape& index) { wanted.push_back(offset_of(index, strides)); });
  Engine engine(job, 0);
  std::vector<std::string> found;
  std::int64_t offset = 0;
  for_each_string(tensor.impl(), engine.worker(), [&](std::string_view element) {
    if (found.size() < wanted.size() && wanted[found.size()] == offset) found.emplace_back(element);
    ++offset;
  });
  return found;
}

}  // namespace tensorgraft::show
