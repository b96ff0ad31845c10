#pragma once

#include <cstdint>
#include <optional>

#include "formats/hdf5/file.h"
#include "tensorgraft/dtype.h"
#include "tensorgraft/shape.h"

// The type and the shape of a dataset or an attribute.

namespace tensorgraft::hdf5 {

struct Datatype {
  enum class Text : std::uint8_t { none, fixed, variable };

  /// Of one element, in bytes.
  std::uint64_t size;
  /// Empty unless the elements are numbers.
  std::optional<DType> dtype{};
  bool big_endian = false;
  Text text = Text::none;
  /// Bytes without a meaning to HDF5, as which h5py stores bfloat16.
  bool is_opaque = false;
};

Datatype read_datatype(Fields message);

struct Dataspace {
  Shape shape;
  /// How far each axis may grow. -1 means without limit.
  Shape limits;
};

/// Empty for the null dataspace, which has no elements and no shape.
std::optional<Dataspace> read_dataspace(Fields message);

}  // namespace tensorgraft::hdf5
