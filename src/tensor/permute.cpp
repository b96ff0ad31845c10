#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/errors.h"
#include "engine/engine.h"
#include "tensor/kinds.h"
#include "tensor/spill.h"

namespace tensorgraft {
namespace {

/// Reads its source into a window with permuted strides. When the tensor is far larger than a
/// block, each block takes a few bytes from every page of the source. Once such reads have wasted
/// as many bytes as the tensor has, the job copies the source into a Spill and reads from that.
class PermutedTensor final : public DerivedTensor {
 public:
  PermutedTensor(const Tensor& source, const AxisOrder& order)
      : DerivedTensor(source.dtype(), in_order(source.shape(), order), source),
        order_(order),
        back_(inverse_of(order)) {}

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

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const Box part{in_order(box.start, back_), in_order(box.size, back_)};
    if (const std::shared_ptr<const Spill> spill = spill_for(part, worker)) {
      spill->read(box, out, worker);
    } else {
      source().read(part, {out.data, in_order(out.strides, back_)}, worker);
    }
  }

 private:
  /// The state of one job's pass over this tensor. It is reset when all bytes have been served.
  struct JobState {
    std::mutex mutex;
    std::uint64_t served_bytes = 0;
    std::uint64_t wasted_bytes = 0;
    std::shared_ptr<const Spill> spill;
  };

  /// The extra bytes that reading this box of the source would cost. Only short runs waste any.
  std::uint64_t waste_of(const Box& part) const {
    const Shape& sizes = source().cells();
    std::size_t axis = sizes.size() - 1;
    std::int64_t stride = cell_bytes();
    for (; axis > 0 && part.size[axis] == sizes[axis]; --axis) stride *= sizes[axis];
    const std::int64_t run = part.size[axis] * stride;
    if (run >= short_run_bytes) return 0;
    const std::int64_t gaps = (element_count(part.size) * cell_bytes() / run) - 1;
    return gaps * std::min((sizes[axis] * stride) - run, bridged_gap_bytes);
  }

  /// The spill to read `part` from, or null while reading the source is cheaper.
  std::shared_ptr<const Spill> spill_for(const Box& part, Worker& worker) const {
    if (bytes() <= worker.scratch_bytes() || part.size == source().cells()) return nullptr;
    JobState& state =
        *worker.once<std::unique_ptr<JobState>>(this, [] { return std::make_unique<JobState>(); });
    const std::scoped_lock lock(state.mutex);
    state.wasted_bytes += waste_of(part);
    if (!state.spill && state.wasted_bytes > bytes()) {
      state.spill = std::make_shared<const Spill>(source(), order_, worker);
    }
    state.served_bytes += element_count(part.size) * cell_bytes();
    if (state.served_bytes < bytes()) return state.spill;
    state.served_bytes = state.wasted_bytes = 0;
    return std::exchange(state.spill, nullptr);
  }

  AxisOrder order_;
  AxisOrder back_;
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
  if (info(source.dtype()).kind == DTypeKind::opaque &&
      (order.back() != all.back() || source.impl().cells().size() != shape.size())) {
    throw invalid_argument("{} packs several values of the last axis together, so it cannot move",
                           name_of(source.dtype()));
  }
  AxisOrder long_axes = order;
  std::erase_if(long_axes, [&](std::size_t axis) { return shape[axis] == 1; });
  if (std::ranges::is_sorted(long_axes) || source.elements() == 0) {
    return reshape(source, in_order(shape, order));
  }
  if (holds_strings(source.dtype())) throw unimplemented("strings cannot be reordered");
  if (std::optional<Tensor> plain = source.impl().permuted(order)) return *plain;
  return make_tensor<PermutedTensor>(source, order);
}

}  // namespace tensorgraft
