#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

namespace tensorgraft {

/// Throws unless the rank, every size and the total are within limits. After it, products over the
/// shape cannot overflow.
void check_shape(DType dtype, const Shape& shape);

std::int64_t element_count(const Shape& shape);

/// How many groups of `group` hold `count` items, where the last group may be short.
constexpr std::int64_t divide_up(std::int64_t count, std::int64_t group) {
  return (count / group) + (count % group > 0 ? 1 : 0);
}

/// The sizes of the equal parts that an axis of this length can be cut into, from 1 up.
Shape divisors_of(std::int64_t length);

/// "[2, 3]"
std::string to_string(const Shape& shape);
/// "[0:2, 1:3]"
std::string to_string(const Box& box);

Box whole(const Shape& shape);

/// Whether `box` has the rank of `shape` and lies inside it. Safe for unchecked numbers.
bool lies_within(const Box& box, const Shape& shape);

/// Empty when the boxes share no element.
std::optional<Box> intersection(const Box& a, const Box& b);

/// `box` in coordinates that start at `origin`.
Box relative_to(Box box, const Shape& origin);

/// The opposite of relative_to().
Box shifted_by(Box box, const Shape& origin);

/// C-order strides, in bytes.
Shape dense_strides(const Shape& shape, std::int64_t cell_bytes);

std::int64_t offset_of(const Shape& index, const Shape& strides);

/// Steps `index` through `shape` in C order. False once it has wrapped around.
bool advance(Shape& index, const Shape& shape);

/// Cuts a shape into boxes of at most `max_cells` that follow each other in C order.
class BlockGrid {
 public:
  BlockGrid(Shape shape, std::int64_t max_cells);

  std::int64_t count() const { return count_; }
  Box block(std::int64_t index) const;
  /// The index of the block that holds a cell.
  std::int64_t index_of(const Shape& cell) const;

 private:
  Shape shape_;
  Shape block_;
  std::int64_t count_ = 1;
};

}  // namespace tensorgraft
