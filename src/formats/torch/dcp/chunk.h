#pragma once

#include <cstdint>
#include <deque>
#include <set>

#include "formats/torch/archive.h"
#include "io/source.h"
#include "tensorgraft/error.h"
#include "tensorgraft/shared_text.h"
#include "tensorgraft/tensor.h"

namespace tensorgraft::torch {

/// Where a distributed checkpoint keeps one chunk or one value: a whole torch.save archive.
struct StoredItem {
  SourceRange range;
  /// Whether the range is a zstd stream of the archive.
  bool is_compressed = false;
};

/// Reads the values that are no tensors. Compressed ones are decoded into memory, within one limit
/// for them all.
class ValueReader {
 public:
  SourceRange bytes_of(const StoredItem& item);
  /// The result lives as long as the reader.
  const Archive& open(const StoredItem& item);

 private:
  std::deque<Archive> archives_;
  std::set<const Source*> files_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t decoded_bytes_ = 0;
};

/// The tensor in a chunk, whose dtype and shape the metadata gives as `spec`. The archive is opened
/// only when the tensor is read, since a large run has a million of them.
Tensor chunk_tensor(const Tensor& spec, StoredItem item, SharedText name);

Error unlike_metadata(DType dtype, const Shape& shape);

}  // namespace tensorgraft::torch
