#include "edit/quantized/scaling.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/box.h"
#include "base/errors.h"
#include "edit/quantized/scheme.h"

namespace tensorgraft::quantized_weights {
namespace {

/// Scales may lack the last axes, as one for each row or for each expert does.
Shape in_rank_of(Shape scales, const Shape& shape) {
  if (element_count(scales) == 1) scales.clear();
  scales.resize(std::max(scales.size(), shape.size()), 1);
  return scales;
}

Shape grid_of(const Shape& shape, const Shape& block) {
  Shape grid(shape.size());
  std::ranges::transform(shape, block, grid.begin(), divide_up);
  return grid;
}

/// Each matrix of a stack of experts has its own blocks.
Shape block_in(const Shape& shape, const StatedBlock& stated) {
  Shape block(shape.size(), 1);
  const auto set = [&](std::size_t from_end, std::int64_t size) {
    if (size < 0) throw data_loss("the config states a block of size {}", size);
    if (from_end > shape.size()) return;
    const std::size_t axis = shape.size() - from_end;
    block[axis] = size == 0 ? shape[axis] : std::min(size, shape[axis]);
  };
  set(2, stated.rows);
  set(1, stated.columns);
  return block;
}

Error scales_misfit(const Shape& scales, const Shape& shape, std::string_view how) {
  return data_loss("its scales have shape {}, which does not fit its shape {}{}", to_string(scales),
                   to_string(shape), how);
}

/// Blocks are powers of two in practice. Where one does not divide its axis, others would give as
/// many scales: 130 rows have two blocks of 128, and also two of 65.
Shape block_shown_by(const Shape& scales, const Shape& shape) {
  const Shape grid = in_rank_of(scales, shape);
  Shape block = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (grid[axis] == 0 || grid[axis] > shape[axis]) throw scales_misfit(scales, shape, "");
    block[axis] /= grid[axis];
    const bool is_decided = shape[axis] % grid[axis] == 0 &&
                            std::has_single_bit(static_cast<std::uint64_t>(block[axis]));
    if (grid[axis] > 1 && !is_decided) {
      throw needs_config(formatted("which blocks of its shape {} the {} scales serve",
                                   to_string(shape), to_string(scales)));
    }
  }
  return block;
}

}  // namespace

Shape block_of(const Shape& scales, const Shape& shape, std::span<const StatedBlock> stated) {
  const Shape grid = in_rank_of(scales, shape);
  if (grid.size() > shape.size() || element_count(shape) == 0)
    throw scales_misfit(scales, shape, "");
  // A model with blocks may still have a table with one scale.
  if (stated.empty() || (scales.size() < 2 && element_count(scales) == 1))
    return block_shown_by(scales, shape);
  std::set<Shape> fitting;
  for (const StatedBlock& one : stated) {
    const Shape block = block_in(shape, one);
    if (grid_of(shape, block) == grid) fitting.insert(block);
  }
  if (fitting.empty()) throw scales_misfit(scales, shape, " in the blocks that the config states");
  if (fitting.size() > 1) {
    throw unimplemented("the config has blocks of {} and of {}, and its scales fit both",
                        to_string(*fitting.begin()), to_string(*fitting.rbegin()));
  }
  return *fitting.begin();
}

Expression over_blocks(const Expression& values, const Shape& block, const Shape& shape) {
  return repeated(reshaped(values, in_rank_of(values.shape(), shape)), block, shape);
}

}  // namespace tensorgraft::quantized_weights
