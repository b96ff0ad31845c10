#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "base/arena.h"
#include "tensor/kinds.h"

namespace tensorgraft {

class StoredTensor;

/// For a reader that makes very many tensors: their parts share a few large allocations, which the
/// parts keep alive.
class IndexMemory {
 public:
  SharedText name(std::string_view text) { return {text, names_}; }
  std::shared_ptr<Extent> extent(Extent extent) { return extents_.make(std::move(extent)); }
  /// As the function stored().
  Tensor stored(DType dtype, const Shape& shape, ExtentPtr extent, const Layout& layout = {});

 private:
  SharedShape shared(const Shape& shape);

  std::shared_ptr<Arena> names_ = std::make_shared<Arena>();
  ChunkPool<Extent> extents_;
  ChunkPool<StoredTensor> tensors_;
  /// Recent ones, by their hash. Many tensors have few shapes.
  std::array<SharedShape, 61> shapes_;
};

}  // namespace tensorgraft
