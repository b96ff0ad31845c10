#pragma once

#include <cstdint>
#include <vector>

#include "formats/hdf5/datatype.h"

namespace tensorgraft::hdf5 {

struct Chunk {
  /// In elements.
  Shape start;
  SourceRange stored;
  /// Bit `i` is set when filter `i` was not applied to it.
  std::uint32_t skipped_filters = 0;
};

struct ChunkIndex {
  /// Of every chunk. One at an edge of the dataset is stored whole.
  Shape shape;
  /// Those that have been written and lie in the dataset, in C order.
  std::vector<Chunk> chunks;
};

/// `layout` is the rest of a chunked dataset's layout message, after its version and its class.
ChunkIndex read_chunk_index(Fields layout, std::uint64_t version, const Dataspace& space,
                            DType dtype);

}  // namespace tensorgraft::hdf5
