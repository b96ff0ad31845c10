#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "formats/orbax/zarr.h"
#include "io/source.h"
#include "tensorgraft/error.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::orbax {

/// How many boxes of the shape `part` it takes to cover `shape`, along each axis.
Shape grid_of(const Shape& shape, const Shape& part);

/// The values of an array's keys, by their number in C order.
using StoredChunks = std::map<std::int64_t, SourceRange>;

/// Reads nothing until its values are needed. A chunk that is not among `stored` is zeros.
Tensor chunked_tensor(const ZarrArray& array, const StoredChunks& stored, const std::string& name);

Error missing_chunk();

}  // namespace tensorgraft::orbax
