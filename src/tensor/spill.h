#pragma once

#include <memory>

#include "tensor/impl.h"

namespace tensorgraft {

/// A permuted copy of a tensor in an unnamed file in TMPDIR, made in one pass over the source. Each
/// block of the source is stored as a tile in the new axis order, so a block of the result is one
/// contiguous run of each tile. Any thread may read it.
class Spill {
 public:
  Spill(const TensorImpl& source, AxisOrder order, Worker& worker);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  /// As TensorImpl::read() of the permuted tensor.
  void read(const Box& box, const Window& out, Worker& worker) const;

 private:
  class File;

  const TensorImpl& source_;
  AxisOrder order_;
  Shape source_strides_;
  std::shared_ptr<File> file_;
  ExtentPtr extent_;
  std::int64_t tile_cells_ = 0;
};

}  // namespace tensorgraft
