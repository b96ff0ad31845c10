#include "tensor/spill.h"

#include "engine/engine.h"
#include "io/descriptor.h"
#include "tensor/kinds.h"

namespace tensorgraft {

class Spill::File final : public Source {
 public:
  explicit File(std::uint64_t size) : Source("a temporary file", size) {}

  std::unique_ptr<Descriptor> descriptor = std::make_unique<Descriptor>();

 private:
  void read_inside(std::uint64_t offset, MutableBytes out) const override {
    descriptor->read(offset, out);
  }
};

Spill::Spill(const TensorImpl& source, AxisOrder order, Worker& worker)
    : source_(source),
      order_(std::move(order)),
      source_strides_(dense_strides(source.cells(), source.cell_bytes())),
      file_(std::make_shared<File>(source.bytes())),
      extent_(std::make_shared<Extent>(Extent{{file_, 0, file_->size()}, {}})) {
  const Worker::Scratch tile(worker, {.scattered = true});
  const std::int64_t width = source.cell_bytes();
  tile_cells_ = std::ssize(tile) / width;
  const AxisOrder back = inverse_of(order_);
  const BlockGrid grid(source.cells(), tile_cells_);
  for (std::int64_t i = 0; i < grid.count(); ++i) {
    const Box block = grid.block(i);
    const Shape strides = dense_strides(in_order(block.size, order_), width);
    source.read(block, {tile.data(), in_order(strides, back)}, worker);
    file_->descriptor->write(
        offset_of(block.start, source_strides_),
        {tile.data(), static_cast<std::size_t>(element_count(block.size) * width)});
    worker.advance(0);
  }
}

// The job keeps its sources until it ends, so close the file now to free its disk space.
Spill::~Spill() { file_->descriptor.reset(); }

void Spill::read(const Box& box, const Window& out, Worker& worker) const {
  const BlockGrid grid(source_.cells(), tile_cells_);
  for (std::int64_t i = 0; i < grid.count(); ++i) {
    const Box block = grid.block(i);
    const Box tile{in_order(block.start, order_), in_order(block.size, order_)};
    const std::optional<Box> common = intersection(tile, box);
    if (!common) continue;
    Shape shape = tile.size;
    shape.back() *= info(source_.dtype()).cell_elements;
    const Layout layout{.offset = offset_of(block.start, source_strides_) / source_.cell_bytes()};
    stored(source_.dtype(), std::move(shape), extent_, layout)
        .impl()
        .read(relative_to(*common, tile.start), out.at(relative_to(*common, box.start).start),
              worker);
  }
}

}  // namespace tensorgraft
