#pragma once

#include <optional>
#include <string_view>

#include "codec/pickle.h"
#include "formats/embedded.h"
#include "formats/torch/tree.h"

// What paddle.save() adds to a plain pickle of arrays.

namespace tensorgraft::torch {

/// A tensor that Paddle has saved outside a flat state dict.
struct PaddleTensor {
  static std::optional<PaddleTensor> of(pickle::Value value);

  pickle::Value array;
  /// Paddle's own name for it, such as `linear_0.w_0`. May be empty.
  std::string_view own_name;
};

/// If Paddle wrote the tree: joins the arrays that it has cut up, reads uint16 as bfloat16, and
/// notes which way round the matrices are.
void interpret_paddle(const ObjectTree& tree, PickledArrays& found);

}  // namespace tensorgraft::torch
