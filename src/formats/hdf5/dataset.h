#pragma once

#include <optional>
#include <string>

#include "formats/hdf5/object.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::hdf5 {

struct Dataset {
  /// It has no values if they lie in other files.
  Tensor tensor;
  /// Set if just the tensor's bytes lie there, with no checksum over them.
  std::optional<SourceRange> range{};
};

/// Empty unless the elements are numbers. `name` is for errors. Throws data_loss if the file is too
/// short.
std::optional<Dataset> read_dataset(const Object& dataset, const Attributes& attributes,
                                    const std::string& name);

}  // namespace tensorgraft::hdf5
