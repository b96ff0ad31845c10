#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "tensor/kinds.h"
#include "tensor/reordering.h"

namespace tensorgraft {
namespace {

/// Reads its source into a window with permuted strides.
class PermutedTensor final : public DerivedTensor {
 public:
  PermutedTensor(const Tensor& source, const AxisOrder& order)
      : DerivedTensor(source.dtype(), in_order(source.shape(), order), source),
        order_(order),
        inverse_(inverse_of(order)) {}

  Access access() const override {
    return {.in_order = source().access().in_order, .scattered = true};
  }

  std::optional<Tensor> permuted(const AxisOrder& order) const override {
    return permute(source_tensor(), in_order(order_, order));
  }

  std::optional<Placement> placement() const override {
    std::optional<Placement> placement = source().placement();
    if (placement) placement->strides = in_order(placement->strides, order_);
    return placement;
  }

  /// Takes the step before permuting. Afterwards it would be a reshape, whose blocks are too small
  /// for a fast transpose.
  std::optional<Tensor> stepped(std::size_t axis, const Indices& indices) const override {
    return permute(
        slice_along(source_tensor(), order_[axis], indices.start, indices.count, indices.step),
        order_);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    source().read({in_order(box.start, inverse_), in_order(box.size, inverse_)},
                  {out.data, in_order(out.strides, inverse_)}, worker);
  }

 private:
  AxisOrder order_;
  AxisOrder inverse_;
};

}  // namespace

Tensor permute(const Tensor& source, const AxisOrder& order) {
  const Shape& shape = source.shape();
  AxisOrder all(shape.size());
  std::iota(all.begin(), all.end(), 0);
  if (order == all) return source;
  if (!std::ranges::is_permutation(order, all)) {
    throw invalid_argument("the order must name each axis of shape {} once", to_string(shape));
  }
  if (order.back() != all.back() || source.impl().cells().size() != shape.size())
    refuse_to_reorder_packed_values(source.dtype());
  AxisOrder long_axes = order;
  std::erase_if(long_axes, [&](std::size_t axis) { return shape[axis] == 1; });
  if (std::ranges::is_sorted(long_axes) || source.elements() == 0) {
    return reshape(source, in_order(shape, order));
  }
  refuse_to_reorder_strings(source.dtype());
  if (std::optional<Tensor> plain = source.impl().permuted(order)) return *plain;
  return make_tensor<PermutedTensor>(source, order);
}

}  // namespace tensorgraft
