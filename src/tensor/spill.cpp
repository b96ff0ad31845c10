#include "tensor/spill.h"

#include "engine/engine.h"
#include "tensor/runs.h"
#include "tensor/window_copy.h"

namespace tensorgraft {

Spill::Spill(const TensorImpl& tensor, Worker& worker)
    : cells_(tensor.cells()),
      width_(tensor.cell_bytes()),
      strides_(dense_strides(cells_, width_)),
      memory_(tensor.bytes()) {
  tensor.read_directly(whole(cells_), {memory_.data(), strides_}, worker);
}

Spill::Spill(const TensorImpl& tensor, AxisOrder order, Worker& worker)
    : cells_(tensor.cells()),
      width_(tensor.cell_bytes()),
      strides_(dense_strides(cells_, width_)),
      file_(&worker.spill_file()),
      offset_(static_cast<std::int64_t>(file_->reserve(tensor.bytes()))),
      order_(std::move(order)) {
  const Worker::Scratch memory = Worker::Scratch::for_tiles(worker);
  tile_cells_ = std::ssize(memory) / width_;
  const BlockGrid grid(cells_, tile_cells_);
  for (std::int64_t i = 0; i < grid.count(); ++i) {
    const Box tile = grid.block(i);
    tensor.read_directly(tile, {memory.data(), strides_in(tile)}, worker);
    file_->write(offset_ + offset_of(tile.start, strides_),
                 {memory.data(), static_cast<std::size_t>(element_count(tile.size) * width_)});
    worker.advance(0);
  }
}

Spill::~Spill() {
  if (file_ != nullptr) file_->release(offset_, element_count(cells_) * width_);
}

Shape Spill::strides_in(const Box& tile) const {
  return in_order(dense_strides(in_order(tile.size, order_), width_), inverse_of(order_));
}

std::uint64_t Spill::waste_of(const Box& box) const {
  if (file_ == nullptr) return 0;
  // All tiles but the last are like the first.
  const Box tile = BlockGrid(cells_, tile_cells_).block(0);
  Shape part = box.size;
  for (std::size_t axis = 0; axis < part.size(); ++axis)
    part[axis] = std::min(part[axis], tile.size[axis]);
  return element_count(box.size) / element_count(part) *
         waste_of_strides(in_order(part, order_), in_order(strides_in(tile), order_), width_);
}

void Spill::read(const Box& box, const Window& out, Worker& worker) const {
  if (file_ == nullptr) return copy_box(memory_.data(), strides_, box, out, width_);
  const RunReader read_run = [&](std::int64_t offset, MutableBytes run) {
    file_->read(offset, run);
  };
  const BlockGrid grid(cells_, tile_cells_);
  Shape last = box.start;
  for (std::size_t axis = 0; axis < last.size(); ++axis) last[axis] += box.size[axis] - 1;
  for (std::int64_t i = grid.index_of(box.start), end = grid.index_of(last); i <= end; ++i) {
    const Box tile = grid.block(i);
    const std::optional<Box> common = intersection(tile, box);
    if (!common) continue;
    const Shape strides = strides_in(tile);
    read_strided(read_run,
                 offset_ + offset_of(tile.start, strides_) +
                     offset_of(relative_to(*common, tile.start).start, strides),
                 copy_axes(common->size, strides, out.strides), width_,
                 out.at(relative_to(*common, box.start).start).data, worker);
  }
}

}  // namespace tensorgraft
