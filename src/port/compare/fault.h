#pragma once

#include <span>

#include "port/compare/alignment.h"
#include "port/compare/comparison.h"

namespace tensorgraft::porting {

struct Fault {
  ComparedLayer layer;
  /// The port's node that is wrong.
  std::size_t node;
};

/// The innermost layer that first makes wrong values from right ones, on the way to the port's
/// nodes `wrong`. What is right again by the time it gets there is no fault.
Fault find_fault(const Alignment& alignment, std::span<const std::size_t> wrong);

}  // namespace tensorgraft::porting
