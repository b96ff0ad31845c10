#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "base/arena.h"
#include "tensor/kinds.h"

namespace tensorgraft {

class StoredTensor;

/// Allocates the names, extents and tensors of a reader that makes very many of them. They share a
/// few large allocations, and keep those alive after the IndexMemory is gone.
class IndexMemory {
 public:
  SharedText name(std::string_view text) { return {text, names_}; }
  std::shared_ptr<Extent> extent(Extent extent) { return extents_.make(std::move(extent)); }
  /// Like stored() in tensor/kinds.h.
  Tensor stored(DType dtype, const Shape& shape, ExtentPtr extent, const Layout& layout = {});

 private:
  SharedShape shared(const Shape& shape);

  std::shared_ptr<Arena> names_ = std::make_shared<Arena>();
  ChunkPool<Extent> extents_;
  ChunkPool<StoredTensor> tensors_;
  /// A cache of recent shapes, by hash. A checkpoint's many tensors have few distinct shapes.
  std::array<SharedShape, 61> shapes_;
};

}  // namespace tensorgraft
