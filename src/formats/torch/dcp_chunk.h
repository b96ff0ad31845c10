#pragma once

#include <string>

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

  /// The archive of a value that is no tensor. A compressed one is decoded into memory.
  SourceRange archive() const;
};

/// The tensor in a chunk, whose dtype and shape the metadata gives as `spec`. The archive is opened
/// only when the tensor is read, since a large run has a million of them.
Tensor chunk_tensor(const Tensor& spec, StoredItem item, SharedText name);

Error unlike_metadata(DType dtype, const Shape& shape);

}  // namespace tensorgraft::torch
