#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/slicing.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::show {

/// The indices that are shown of one axis of a tensor.
struct Axis : Indices {
  /// Only the first and last few are shown.
  bool elided = false;

  static constexpr std::int64_t edge = 3;

  std::int64_t shown() const { return elided ? 2 * edge : count; }
  /// The index in the tensor of the `i`th index that is shown.
  std::int64_t index(std::int64_t i) const {
    return start + (step * (elided && i >= edge ? count - shown() + i : i));
  }
};

using Selection = std::vector<Axis>;

/// From NumPy's basic indexing. Throws invalid_argument.
Selection select(std::string_view slice, const Shape& shape);

/// Leaves out the middle of a large selection, as NumPy does.
void elide(Selection& selection);

/// Reads what is shown, in C order: the bytes of numbers, or the elements of a string tensor.
std::string read_cells(const Tensor& tensor, const Selection& selection, const JobOptions& job);
std::vector<std::string> read_strings(const Tensor& tensor, const Selection& selection,
                                      const JobOptions& job);

}  // namespace tensorgraft::show
