#include <algorithm>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "engine/engine.h"
#include "kernels/copy.h"
#include "tensor/kinds.h"
#include "tensor/reordering.h"
#include "tensor/runs.h"
#include "tensor/spilling.h"

namespace tensorgraft {
namespace {

using IndexSpan = std::span<const std::int64_t>;

struct IndexRange {
  std::int64_t first;
  std::int64_t last;

  std::int64_t size() const { return last - first + 1; }
};

/// Reads chosen indices of one axis of a source. A box gives the extent on the other axes.
class IndexReader {
 public:
  IndexReader(const TensorImpl& source, std::size_t axis, Box box)
      : source_(source),
        axis_(axis),
        box_(std::move(box)),
        index_bytes_(dense_strides(box_.size, source.cell_bytes())[axis]),
        longest_step_(1 + (bridged_gap_bytes / index_bytes_)) {}

  /// The range that holds the indices, if pick() from it costs less than read_in_turn().
  std::optional<IndexRange> cheap_range(IndexSpan indices) const {
    std::int64_t jumps = 0;
    for (std::size_t i = 1; i < indices.size(); ++i)
      jumps += is_small_step(indices[i - 1], indices[i]) ? 0 : 1;
    const auto [low, high] = std::ranges::minmax(indices);
    const IndexRange range{low, high};
    return range.size() / longest_step_ < jumps ? std::optional(range) : std::nullopt;
  }

  /// Indices that rise in small steps are read in one call.
  void read_in_turn(IndexSpan indices, Window out, Worker& worker) {
    const auto longest_span = static_cast<std::int64_t>(worker.scratch_bytes()) / index_bytes_;
    for (std::size_t first = 0, end = 0; first < indices.size(); first = end) {
      for (++end; end < indices.size() && indices[end] == indices[end - 1] + 1;) ++end;
      const std::size_t consecutive_end = end;
      while (end < indices.size() && is_small_step(indices[end - 1], indices[end]) &&
             indices[end] - indices[first] < longest_span) {
        ++end;
      }
      if (end == consecutive_end) {
        box_.start[axis_] = indices[first];
        box_.size[axis_] = static_cast<std::int64_t>(end - first);
        source_.read(box_, out, worker);
      } else {
        pick(indices.subspan(first, end - first), {indices[first], indices[end - 1]}, out, {},
             worker);
      }
      out.data += static_cast<std::int64_t>(end - first) * out.strides[axis_];
    }
  }

  /// Reads all of `range`, which holds the indices, and picks them out.
  void pick(IndexSpan indices, IndexRange range, const Window& out, Access access, Worker& worker) {
    box_.start[axis_] = range.first;
    box_.size[axis_] = range.size();
    const Worker::Scratch scratch(worker, access);
    const BlockGrid grid(box_.size, std::ssize(scratch) / source_.cell_bytes());
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      Box block = grid.block(i);
      read_dense(source_, shifted_by(block, box_.start), scratch.data(), worker);
      const Shape strides = dense_strides(block.size, source_.cell_bytes());
      const PickedAxis picked{
          {std::exchange(block.size[axis_], 1), strides[axis_], out.strides[axis_]},
          range.first + std::exchange(block.start[axis_], 0),
          indices};
      copy_picked(scratch.data(), out.at(block.start).data,
                  copy_axes(block.size, strides, out.strides), picked, source_.cell_bytes());
    }
  }

 private:
  bool is_small_step(std::int64_t from, std::int64_t to) const {
    return to > from && to - from <= longest_step_;
  }

  const TensorImpl& source_;
  std::size_t axis_;
  Box box_;
  /// The bytes of the box from one index of the axis to the next.
  std::int64_t index_bytes_;
  /// Indices that are at most this far apart share one read.
  std::int64_t longest_step_;
};

class GatheredTensor final : public DerivedTensor {
 public:
  GatheredTensor(const Tensor& source, Shape shape, SharedIndices indices, std::size_t axis)
      : DerivedTensor(source.dtype(), std::move(shape), source),
        indices_(std::move(indices)),
        axis_(axis),
        picks_(axis > 0 || dense_strides(cells(), cell_bytes())[0] < short_run_bytes) {}

  Access access() const override { return source().access() | Access{.scattered = picks_}; }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    read_or_spill(*this, box, out, worker);
  }

  /// The costly boxes are those of a transpose: parts of many rows, or parts of several lines.
  std::uint64_t waste_of(const Box& box) const override {
    const std::int64_t count = box.size[axis_];
    const std::int64_t index_bytes = element_count(box.size) / count * cell_bytes();
    if (axis_ == 0) {
      const bool has_whole_rows =
          std::equal(box.size.begin() + 1, box.size.end(), cells().begin() + 1);
      return has_whole_rows ? 0 : waste_of_runs(count, index_bytes, count * index_bytes);
    }
    if (count == cells()[axis_] || index_bytes == dense_strides(box.size, cell_bytes())[axis_])
      return 0;
    const auto range = IndexReader(source(), axis_, box).cheap_range(indices_in(box));
    return range ? waste_of_runs(1, range->size() * index_bytes, count * index_bytes) : 0;
  }

  void read_directly(const Box& box, const Window& out, Worker& worker) const override {
    IndexReader reader(source(), axis_, box);
    const IndexSpan indices = indices_in(box);
    if (const auto range = is_worth_picking(box) ? reader.cheap_range(indices) : std::nullopt)
      return reader.pick(indices, *range, out, access(), worker);
    reader.read_in_turn(indices, out, worker);
  }

 private:
  IndexSpan indices_in(const Box& box) const {
    return std::span(*indices_).subspan(box.start[axis_], box.size[axis_]);
  }

  /// Each box that picks may read all of the source. Rows can also be read one by one, so they
  /// are picked only by a box that is a large share of the tensor.
  bool is_worth_picking(const Box& box) const {
    constexpr std::int64_t most_passes = 16;
    return picks_ && (axis_ > 0 || box.size[0] >= cells()[0] / most_passes);
  }

  SharedIndices indices_;
  std::size_t axis_;
  /// Long rows are read one by one. For anything shorter, a call for each would cost more than
  /// reading the range that holds a block's indices, so blocks should be large.
  bool picks_;
};

class FilteredRows final : public DerivedTensor {
 public:
  FilteredRows(const Tensor& source, Shape shape, std::shared_ptr<const RowFilter> filter)
      : DerivedTensor(source.dtype(), std::move(shape), source), filter_(std::move(filter)) {}

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::vector<std::int64_t>& before = filter_->kept_before;
    const std::int64_t end = box.start[0] + box.size[0];
    Window window = out;
    for (std::int64_t next = box.start[0]; next < end;) {
      const std::int64_t batch = std::ranges::upper_bound(before, next) - before.begin() - 1;
      const std::vector<std::int64_t> rows = filter_->rows_in(batch, worker);
      if (std::ssize(rows) != before[batch + 1] - before[batch])
        throw io_error("the keys of its rows have changed since they were counted");
      const std::int64_t count = std::min(end, before[batch + 1]) - next;
      IndexReader(source(), 0, box)
          .read_in_turn(std::span(rows).subspan(next - before[batch], count), window, worker);
      window.data += count * out.strides[0];
      next += count;
    }
  }

 private:
  std::shared_ptr<const RowFilter> filter_;
};

}  // namespace

Tensor gather(const Tensor& source, SharedIndices indices, std::size_t axis) {
  Shape shape = source.shape();
  require_movable_indices(source, axis);
  for (const std::int64_t index : *indices) {
    if (index < 0 || index >= shape[axis]) {
      throw invalid_argument("index {} is outside an axis of size {}", index, shape[axis]);
    }
  }
  shape[axis] = std::ssize(*indices);
  return make_tensor<GatheredTensor>(source, std::move(shape), std::move(indices), axis);
}

Tensor filter_rows(const Tensor& source, std::shared_ptr<const RowFilter> filter) {
  require_movable_indices(source, 0);
  Shape shape = source.shape();
  shape[0] = filter->kept_before.back();
  return make_tensor<FilteredRows>(source, std::move(shape), std::move(filter));
}

}  // namespace tensorgraft
