#pragma once

#include <span>

#include "tensor/expression/expression.h"

// Which values share a scale.

namespace tensorgraft::quantized_weights {

/// The rows and columns that share a scale, as a config states them. 0 stands for a whole axis.
struct StatedBlock {
  std::int64_t rows;
  std::int64_t columns;
};

/// The block that each value of `scales` serves in a weight of `shape`. It is one of `stated`, or
/// if there are none, the one that the shapes decide. Throws when there is not exactly one.
Shape block_of(const Shape& scales, const Shape& shape, std::span<const StatedBlock> stated);

/// Each of `values`, in the shape of the scales, spread over its block.
Expression over_blocks(const Expression& values, const Shape& block, const Shape& shape);

}  // namespace tensorgraft::quantized_weights
