#pragma once

#include <cstddef>

#include "base/errors.h"
#include "tensor/impl.h"

// Which dtypes the kinds that change the order of elements must refuse.

namespace tensorgraft {

inline void refuse_to_reorder_strings(DType dtype) {
  if (holds_strings(dtype)) throw unimplemented("strings cannot be reordered");
}

/// For a change to the last axis. An opaque dtype may pack it even where a cell is one element.
inline void refuse_to_reorder_packed_values(DType dtype) {
  if (info(dtype).kind != DTypeKind::opaque) return;
  throw invalid_argument("{} packs several values of the last axis together, so they cannot move",
                         name_of(dtype));
}

/// Throws unless each index of `axis` can move on its own.
inline void require_movable_indices(const Tensor& tensor, std::size_t axis) {
  refuse_to_reorder_strings(tensor.dtype());
  if (is_packed(tensor.dtype()) && tensor.impl().cells().size() < 2) {
    throw invalid_argument("{} packs several rows together, so they cannot move",
                           name_of(tensor.dtype()));
  }
  if (axis > 0 && axis + 1 == tensor.shape().size())
    refuse_to_reorder_packed_values(tensor.dtype());
}

}  // namespace tensorgraft
