#pragma once

#include "tensor/impl.h"

namespace tensorgraft {

/// Whether graft takes a tensor of one dtype for one of the other: it casts only floats.
inline bool are_interchangeable(DType a, DType b) {
  return a == b || (is_floating(a) && is_floating(b));
}

}  // namespace tensorgraft
