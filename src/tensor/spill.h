#pragma once

#include <vector>

#include "io/spill_file.h"
#include "tensor/impl.h"

namespace tensorgraft {

/// A copy of a tensor, made in one pass. Any thread may read it.
class Spill {
 public:
  /// Keeps the copy in memory.
  Spill(const TensorImpl& tensor, Worker& worker);
  /// Keeps it in the job's temporary file. Each block of the tensor becomes a tile with its axes in
  /// `order`, so a box that is narrow on the first of them is a few long runs of each tile.
  Spill(const TensorImpl& tensor, AxisOrder order, Worker& worker);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  std::size_t memory_bytes() const { return memory_.size(); }
  const AxisOrder& order() const { return order_; }

  // These two are as in TensorImpl.
  std::uint64_t waste_of(const Box& box) const;
  void read(const Box& box, const Window& out, Worker& worker) const;

 private:
  Shape strides_in(const Box& tile) const;

  Shape cells_;
  std::int64_t width_;
  Shape strides_;
  std::vector<std::byte> memory_;

  SpillFile* file_ = nullptr;
  std::int64_t offset_ = 0;
  AxisOrder order_;
  std::int64_t tile_cells_ = 0;
};

}  // namespace tensorgraft
