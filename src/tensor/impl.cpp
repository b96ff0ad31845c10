#include "tensor/impl.h"

#include "base/errors.h"
#include "engine/engine.h"
#include "io/remote/remote_source.h"

namespace tensorgraft {
namespace {

Error no_values() { return invalid_argument("it has a dtype and a shape but no values"); }

}  // namespace

TensorImpl::TensorImpl(DType dtype, Shape shape)
    : TensorImpl(dtype, std::make_shared<const Shape>(std::move(shape))) {}

TensorImpl::TensorImpl(DType dtype, SharedShape shape) : dtype_(dtype), shape_(std::move(shape)) {
  check_shape(dtype_, *shape_);
  if (!is_packed(dtype_)) return;
  const int cell_elements = info(dtype_).cell_elements;
  Shape cells = shape_->back() % cell_elements == 0 ? *shape_ : Shape{element_count(*shape_)};
  cells.back() /= cell_elements;
  packed_cells_ = std::make_unique<const Shape>(std::move(cells));
}

std::uint64_t TensorImpl::bytes() const { return element_count(cells()) * cell_bytes(); }

void TensorImpl::read(const Box& /*box*/, const Window& /*out*/, Worker& /*worker*/) const {
  throw no_values();
}

std::uint32_t TensorImpl::serial() const {
  static std::atomic<std::uint32_t> last = 0;
  while (!has_serial()) {
    std::uint32_t none = 0;
    serial_.compare_exchange_strong(none, ++last);
  }
  return serial_;
}

std::unique_ptr<StringReader> TensorImpl::strings(Worker& /*worker*/) const { throw no_values(); }

Box box_of_cells(const TensorImpl& tensor, const Box& box) {
  if (!lies_within(box, tensor.shape())) {
    throw invalid_argument("{} is not within shape {}", to_string(box), to_string(tensor.shape()));
  }
  if (!is_packed(tensor.dtype())) return box;
  if (box.size == tensor.shape()) return whole(tensor.cells());
  const int cell_elements = info(tensor.dtype()).cell_elements;
  for (const std::int64_t bound : {box.start.back(), box.size.back(), tensor.shape().back()}) {
    if (bound % cell_elements != 0) {
      throw invalid_argument("{} is stored in groups of {} values, which {} would cut through",
                             name_of(tensor.dtype()), cell_elements, to_string(box));
    }
  }
  Box cells = box;
  cells.start.back() /= cell_elements;
  cells.size.back() /= cell_elements;
  return cells;
}

AxisOrder inverse_of(const AxisOrder& order) {
  AxisOrder inverse(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

BlockTasks::BlockTasks(const TensorImpl& tensor, Box box, const Engine& engine)
    : tensor_(tensor),
      box_(std::move(box)),
      engine_(engine),
      is_done_(element_count(box_.size) == 0) {}

BlockTasks::Blocks BlockTasks::next() {
  const Access access = tensor_.access();
  const bool in_order = access.in_order;
  Box band = whole(box_.size);
  is_done_ = true;
  if (const std::int64_t rows = tensor_.band_rows(); in_order && rows > 0) {
    // Thin bands are joined until they fill a block.
    const std::int64_t row_bytes = element_count(band.size) / band.size[0] * tensor_.cell_bytes();
    const auto least = static_cast<std::int64_t>(engine_.block_bytes({})) / row_bytes;
    const std::int64_t last = box_.start[0] + next_row_ + std::max<std::int64_t>(least - 1, 0);
    band.start[0] = next_row_;
    next_row_ = std::min(box_.size[0], last - (last % rows) + rows - box_.start[0]);
    band.size[0] = next_row_ - band.start[0];
    is_done_ = next_row_ == box_.size[0];
  }
  BlockGrid grid(band.size,
                 static_cast<std::int64_t>(engine_.block_bytes(access)) / tensor_.cell_bytes());
  const std::int64_t first = in_order ? 0 : next_block_++;
  const std::int64_t end = in_order ? grid.count() : next_block_;
  is_done_ &= end == grid.count();
  return [grid = std::move(grid), start = std::move(band.start), first, end](const auto& visit) {
    for (std::int64_t i = first; i < end; ++i) visit(shifted_by(grid.block(i), start));
  };
}

void expect_reads(const TensorImpl& tensor, Engine& engine) {
  if (!RemoteSource::any()) return;
  tensor.for_each_extent([&](const Extent& extent) { engine.expect(extent.range); });
}

void read_dense(const TensorImpl& tensor, const Box& box, std::byte* out, Worker& worker) {
  if (element_count(box.size) == 0) return;
  tensor.read(box, {out, dense_strides(box.size, tensor.cell_bytes())}, worker);
}

}  // namespace tensorgraft
