#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "engine/engine.h"
#include "kernels/copy.h"
#include "tensor/index_memory.h"
#include "tensor/runs.h"
#include "tensor/spilling.h"

namespace tensorgraft {

class StoredTensor final : public TensorImpl {
 public:
  StoredTensor(DType dtype, SharedShape shape, ExtentPtr extent, const Layout& given)
      : TensorImpl(dtype, std::move(shape)), extent_(std::move(extent)) {
    if (element_count(cells()) == 0) return;
    check_reach(given);
    Shape strides = unusual_strides(given.strides);
    if (given.offset != 0 || !strides.empty() || given.big_endian || given.header_bytes > 0) {
      unusual_layout_ = std::make_unique<const Layout>(
          Layout{given.offset, std::move(strides), given.big_endian, given.header_bytes});
    }
  }

  bool has_values() const override { return true; }

  void for_each_extent(const ExtentVisitor& visit) const override { visit(*extent_); }

  Access access() const override {
    return {.in_order = static_cast<bool>(extent_->decoder),
            .scattered = !layout().strides.empty()};
  }

  const Extent* run() const override {
    const bool plain = layout().strides.empty() && !layout().big_endian;
    return plain && bytes() == extent_->range.size ? extent_.get() : nullptr;
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const Shape strides = byte_strides();
    const std::uint64_t waste = waste_of_strides(box.size, strides, cell_bytes());
    if (!read_from_spill(*this, box, waste, out, worker)) read_extent(box, strides, out, worker);
  }

  std::uint64_t waste_of(const Box& box) const override {
    return waste_of_strides(box.size, byte_strides(), cell_bytes());
  }

  void read_directly(const Box& box, const Window& out, Worker& worker) const override {
    read_extent(box, byte_strides(), out, worker);
  }

  std::optional<Placement> placement() const override {
    if (extent_->decoder || layout().big_endian) return std::nullopt;
    const Shape strides = byte_strides();
    const std::int64_t span =
        offset_of(cells(), strides) - offset_of(Shape(strides.size(), 1), strides);
    const SourceRange range{extent_->range.source, extent_->range.offset + first_byte(),
                            static_cast<std::uint64_t>(bytes() == 0 ? 0 : span + cell_bytes())};
    range.source->require(range.offset, range.size);
    return Placement{range, strides};
  }

  std::optional<Tensor> reshaped(const Shape& shape) const override {
    if (!layout().strides.empty()) return std::nullopt;
    return stored(dtype(), shape, extent_, layout());
  }

  /// Expresses a transposed view as permute() of a tensor in stored order, because that knows
  /// which boxes are costly. Empty if this is no such view.
  std::optional<Tensor> as_permutation() const {
    const Shape& strides = layout().strides;
    if (std::ranges::is_sorted(strides, std::greater()) || std::ranges::count(strides, 0) > 0 ||
        info(dtype()).kind == DTypeKind::opaque) {
      return std::nullopt;
    }
    AxisOrder order(strides.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::size_t axis) { return strides[axis]; });
    Layout ordered = layout();
    ordered.strides = in_order(strides, order);
    auto sizes = std::make_shared<const Shape>(in_order(shape(), order));
    return permute(make_tensor<StoredTensor>(dtype(), std::move(sizes), extent_, ordered),
                   inverse_of(order));
  }

 private:
  /// `strides` are byte_strides().
  void read_extent(const Box& box, const Shape& strides, const Window& out, Worker& worker) const {
    const auto read_run = [&](std::int64_t offset, MutableBytes run) {
      worker.read(extent_, offset, run);
      if (layout().big_endian) swap_byte_order(run, dtype());
    };
    read_strided(read_run, first_byte() + offset_of(box.start, strides),
                 copy_axes(box.size, strides, out.strides), cell_bytes(), out.data, worker);
  }

  /// Empty for C order. The stride of an axis of size 1 means nothing, and may be anything.
  Shape unusual_strides(const Shape& given) const {
    bool is_dense = true;
    std::int64_t dense = 1;
    for (std::size_t axis = given.size(); axis-- > 0; dense *= cells()[axis]) {
      is_dense &= cells()[axis] == 1 || given[axis] == dense;
    }
    if (is_dense) return {};
    Shape strides = dense_strides(cells(), 1);
    for (std::size_t axis = 0; axis < given.size(); ++axis) {
      if (cells()[axis] != 1) strides[axis] = given[axis];
    }
    return strides;
  }

  const Layout& layout() const {
    static const Layout usual;
    return unusual_layout_ ? *unusual_layout_ : usual;
  }

  std::int64_t first_byte() const {
    return static_cast<std::int64_t>(layout().header_bytes) + (layout().offset * cell_bytes());
  }

  Shape byte_strides() const {
    Shape strides = layout().strides.empty() ? dense_strides(cells(), 1) : layout().strides;
    for (std::int64_t& stride : strides) stride *= cell_bytes();
    return strides;
  }

  void check_reach(const Layout& given) const {
    const bool dense = given.strides.empty();
    bool valid = given.offset >= 0 && (dense || given.strides.size() == cells().size());
    std::uint64_t end =
        static_cast<std::uint64_t>(given.offset) + (dense ? element_count(cells()) : 1);
    for (std::size_t axis = 0; valid && axis < given.strides.size(); ++axis) {
      std::uint64_t span = 0;
      valid = given.strides[axis] >= 0 &&
              !__builtin_mul_overflow(cells()[axis] - 1, given.strides[axis], &span) &&
              !__builtin_add_overflow(end, span, &end);
    }
    const std::uint64_t size = extent_->range.size;
    if (!valid || end > (size - std::min(size, given.header_bytes)) / cell_bytes()) {
      throw data_loss("{} {} does not fit in the {} stored for it", name_of(dtype()),
                      to_string(shape()), counted(extent_->range.size, "byte"));
    }
  }

  ExtentPtr extent_;
  /// Null for a dense little-endian tensor, the usual case, which saves a third of the object.
  std::unique_ptr<const Layout> unusual_layout_;
};

namespace {

Tensor best_form_of(std::shared_ptr<const StoredTensor> tensor) {
  if (std::optional<Tensor> permuted = tensor->as_permutation()) return *permuted;
  return Tensor(std::move(tensor));
}

}  // namespace

Tensor stored(DType dtype, Shape shape, ExtentPtr extent, const Layout& layout) {
  return best_form_of(std::make_shared<StoredTensor>(
      dtype, std::make_shared<const Shape>(std::move(shape)), std::move(extent), layout));
}

Tensor raw_bytes(const Shape& shape, ExtentPtr extent) {
  const std::uint64_t size = extent->range.size;
  const bool keeps_shape = Tensor::spec(DType::unknown, shape).bytes() == size;
  return stored(DType::unknown, keeps_shape ? shape : Shape{static_cast<std::int64_t>(size)},
                std::move(extent));
}

Tensor IndexMemory::stored(DType dtype, const Shape& shape, ExtentPtr extent,
                           const Layout& layout) {
  return best_form_of(tensors_.make(dtype, shared(shape), std::move(extent), layout));
}

SharedShape IndexMemory::shared(const Shape& shape) {
  std::size_t hash = shape.size();
  for (const std::int64_t size : shape) hash = (hash * 31) + static_cast<std::size_t>(size);
  SharedShape& known = shapes_[hash % shapes_.size()];
  if (!known || *known != shape) known = std::make_shared<const Shape>(shape);
  return known;
}

}  // namespace tensorgraft
