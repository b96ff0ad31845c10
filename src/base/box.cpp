#include "base/box.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"

namespace tensorgraft {

void check_shape(DType dtype, const Shape& shape) {
  if (shape.size() > limits::rank) {
    throw limit_exceeded("rank {} is above the limit of {}", shape.size(), limits::rank);
  }
  // Zero sizes are left out of the product, since the strides of an empty tensor must fit too.
  std::uint64_t bytes = std::max(info(dtype).cell_bytes, 1);
  for (const std::int64_t size : shape) {
    if (size < 0) throw data_loss("shape {} has a negative size", to_string(shape));
    if (size > 0 && (__builtin_mul_overflow(bytes, size, &bytes) || bytes > limits::tensor_bytes)) {
      throw limit_exceeded("shape {} is too large to be real", to_string(shape));
    }
  }
  if (element_count(shape) % info(dtype).cell_elements != 0) {
    throw data_loss("shape {} of {} does not fill whole bytes", to_string(shape), name_of(dtype));
  }
}

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

Shape divisors_of(std::int64_t length) {
  Shape divisors;
  for (std::int64_t divisor = 1; divisor * divisor <= length; ++divisor) {
    if (length % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor * divisor < length) divisors.push_back(length / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(shape[axis]);
  }
  return text + "]";
}

std::string to_string(const Box& box) {
  std::string text = "[";
  for (std::size_t axis = 0; axis < std::min(box.start.size(), box.size.size()); ++axis) {
    const auto end = static_cast<std::uint64_t>(box.start[axis]) + box.size[axis];
    text += formatted("{}{}:{}", axis > 0 ? ", " : "", box.start[axis], end);
  }
  return text + "]";
}

Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

bool lies_within(const Box& box, const Shape& shape) {
  if (box.start.size() != shape.size() || box.size.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.start[axis] < 0 || box.size[axis] < 0) return false;
    if (box.size[axis] > shape[axis] - box.start[axis]) return false;
  }
  return true;
}

std::optional<Box> intersection(const Box& a, const Box& b) {
  Box common = a;
  for (std::size_t axis = 0; axis < a.start.size(); ++axis) {
    const std::int64_t end = std::min(a.start[axis] + a.size[axis], b.start[axis] + b.size[axis]);
    common.start[axis] = std::max(a.start[axis], b.start[axis]);
    common.size[axis] = end - common.start[axis];
    if (common.size[axis] <= 0) return std::nullopt;
  }
  return common;
}

Box relative_to(Box box, const Shape& origin) {
  for (std::size_t axis = 0; axis < origin.size(); ++axis) box.start[axis] -= origin[axis];
  return box;
}

Box shifted_by(Box box, const Shape& origin) {
  for (std::size_t axis = 0; axis < origin.size(); ++axis) box.start[axis] += origin[axis];
  return box;
}

Shape dense_strides(const Shape& shape, std::int64_t cell_bytes) {
  Shape strides(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = cell_bytes;
    cell_bytes *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

std::int64_t offset_of(const Shape& index, const Shape& strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

bool advance(Shape& index, const Shape& shape) {
  for (std::size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

BlockGrid::BlockGrid(Shape shape, std::int64_t max_cells)
    : shape_(std::move(shape)), block_(shape_.size()) {
  std::int64_t room = max_cells;
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    block_[axis] = std::max<std::int64_t>(std::min(shape_[axis], room), 1);
    room /= std::max<std::int64_t>(shape_[axis], 1);
    count_ *= divide_up(shape_[axis], block_[axis]);
  }
}

std::int64_t BlockGrid::index_of(const Shape& cell) const {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis)
    index = (index * divide_up(shape_[axis], block_[axis])) + (cell[axis] / block_[axis]);
  return index;
}

Box BlockGrid::block(std::int64_t index) const {
  Box box = whole(shape_);
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    const std::int64_t blocks = divide_up(shape_[axis], block_[axis]);
    box.start[axis] = index % blocks * block_[axis];
    box.size[axis] = std::min(block_[axis], shape_[axis] - box.start[axis]);
    index /= blocks;
  }
  return box;
}

}  // namespace tensorgraft
