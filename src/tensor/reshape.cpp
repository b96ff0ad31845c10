#include <algorithm>

#include "base/errors.h"
#include "engine/engine.h"
#include "kernels/copy.h"
#include "tensor/kinds.h"
#include "tensor/runs.h"
#include "tensor/spilling.h"

namespace tensorgraft {
namespace {

/// Consecutive axes of the result, and those of the source that hold the same cells, without axes
/// of size 1. Reshaping [6, 4] to [2, 3, 4] has the groups {0, 1} from {0}, and {2} from {1}.
struct Group {
  AxisOrder axes;
  AxisOrder source_axes;
};

std::vector<Group> groups_of(const Shape& shape, const Shape& source) {
  std::vector<Group> groups;
  if (element_count(shape) == 0) return groups;
  std::size_t axis = 0;
  std::size_t source_axis = 0;
  std::int64_t cells = 1;
  std::int64_t source_cells = 1;
  const auto take = [](const Shape& sizes, std::size_t& next, AxisOrder& axes) {
    while (sizes[next] == 1) ++next;
    axes.push_back(next);
    return sizes[next++];
  };
  for (const std::int64_t all = element_count(shape); std::min(cells, source_cells) < all;) {
    if (cells == source_cells) groups.emplace_back();
    if (cells <= source_cells) {
      cells *= take(shape, axis, groups.back().axes);
    } else {
      source_cells *= take(source, source_axis, groups.back().source_axes);
    }
  }
  return groups;
}

/// Within each Group, a box is a set of runs of cells, and each run is a few boxes of the source.
class ReshapedTensor final : public DerivedTensor {
 public:
  ReshapedTensor(const Tensor& source, const Shape& shape)
      : DerivedTensor(source.dtype(), shape, source),
        groups_(groups_of(cells(), source.impl().cells())) {}

  std::uint64_t bytes() const override { return source().bytes(); }
  const Extent* run() const override { return source().run(); }
  std::optional<Tensor> reshaped(const Shape& shape) const override {
    return reshape(source_tensor(), shape);
  }
  std::unique_ptr<StringReader> strings(Worker& worker) const override {
    return source().strings(worker);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    read_or_spill(*this, box, out, worker);
  }

  std::uint64_t waste_of(const Box& box) const override {
    const Box cover = cover_of(box);
    std::int64_t runs = 1;
    for (const Group& group : groups_) {
      for (std::size_t i = run_axis(group, cover); i-- > 0;) runs *= cover.size[group.axes[i]];
    }
    return waste_of_runs(runs, element_count(cover.size) / runs * cell_bytes(),
                         element_count(box.size) * cell_bytes());
  }

  void read_directly(const Box& box, const Window& out, Worker& worker) const override {
    const Box cover = cover_of(box);
    if (cover == box && keeps_runs_whole(box, out)) {
      read_runs(box, out, worker);
      return;
    }
    const Worker::Scratch scratch(worker, access());
    const BlockGrid grid(cover.size, std::ssize(scratch) / cell_bytes());
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = shifted_by(grid.block(i), cover.start);
      const std::optional<Box> wanted = intersection(block, box);
      if (!wanted) continue;
      const Window held{scratch.data(), dense_strides(block.size, cell_bytes())};
      read_runs(block, held, worker);
      copy_strided(held.at(relative_to(*wanted, block.start).start).data,
                   out.at(relative_to(*wanted, box.start).start).data,
                   copy_axes(wanted->size, held.strides, out.strides), cell_bytes());
    }
  }

 private:
  /// `box` with the small gaps between its runs filled in.
  Box cover_of(Box box) const {
    const Shape strides = dense_strides(cells(), cell_bytes());
    for (const Group& group : groups_) {
      const auto outermost =
          std::ranges::find_if(group.axes, [&](std::size_t axis) { return box.size[axis] > 1; });
      for (auto axis = group.axes.end(); axis - outermost > 1;) {
        --axis;
        const std::int64_t run = box.size[*axis] * strides[*axis];
        if (!is_worth_bridging(run, (cells()[*axis] * strides[*axis]) - run)) break;
        box.start[*axis] = 0;
        box.size[*axis] = cells()[*axis];
      }
    }
    return box;
  }

  /// The position in the group of the outermost axis that the runs of `box` span.
  std::size_t run_axis(const Group& group, const Box& box) const {
    std::size_t i = group.axes.size() - 1;
    while (i > 0 && box.size[group.axes[i]] == cells()[group.axes[i]]) --i;
    return i;
  }

  /// Whether the cells of each run are evenly spaced in the window.
  bool keeps_runs_whole(const Box& box, const Window& out) const {
    for (const Group& group : groups_) {
      for (std::size_t i = run_axis(group, box); i + 1 < group.axes.size(); ++i) {
        const std::size_t outer = group.axes[i];
        const std::size_t inner = group.axes[i + 1];
        if (box.size[outer] > 1 && out.strides[outer] != out.strides[inner] * box.size[inner])
          return false;
      }
    }
    return true;
  }

  /// A read in progress. `part` and `window` are the source's, and are filled in group by group.
  struct ReadState {
    const Box& box;
    const Shape& strides;
    Worker& worker;
    Box part;
    Window window;
  };

  void read_runs(const Box& box, const Window& out, Worker& worker) const {
    const std::size_t rank = source().cells().size();
    ReadState state{
        box, out.strides, worker, whole(Shape(rank, 1)), {out.data, Shape(rank, cell_bytes())}};
    read_group(0, out.data, state);
  }

  void read_group(std::size_t number, std::byte* out, ReadState& state) const {
    if (number == groups_.size()) {
      state.window.data = out;
      source().read(state.part, state.window, state.worker);
      return;
    }
    const Group& group = groups_[number];
    const Shape cell_strides = dense_strides(in_order(cells(), group.axes), 1);
    const Shape strides = in_order(state.strides, group.axes);
    const std::int64_t first = offset_of(in_order(state.box.start, group.axes), cell_strides);
    Shape runs = in_order(state.box.size, group.axes);
    const std::size_t spanned = run_axis(group, state.box);
    const std::int64_t length = runs[spanned] * cell_strides[spanned];
    runs.resize(spanned);
    Shape index(spanned);
    do {
      read_run(number, first + offset_of(index, cell_strides), length,
               {out + offset_of(index, strides), {strides.back()}}, state);
    } while (advance(index, runs));
  }

  /// Reads `length` cells of a group from `first` on, in the largest possible boxes of the source.
  void read_run(std::size_t number, std::int64_t first, std::int64_t length, Window out,
                ReadState& state) const {
    const AxisOrder& axes = groups_[number].source_axes;
    const Shape sizes = in_order(source().cells(), axes);
    const Shape strides = dense_strides(sizes, 1);
    while (length > 0) {
      std::int64_t taken = 0;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const std::int64_t start = first / strides[i] % sizes[i];
        std::int64_t size = taken > 0 ? sizes[i] : 1;
        if (taken == 0 && first % strides[i] == 0 && length >= strides[i]) {
          size = std::min(length / strides[i], sizes[i] - start);
          taken = size * strides[i];
        }
        state.part.start[axes[i]] = start;
        state.part.size[axes[i]] = size;
        state.window.strides[axes[i]] = strides[i] * out.strides[0];
      }
      read_group(number + 1, out.data, state);
      out.data += taken * out.strides[0];
      first += taken;
      length -= taken;
    }
  }

  std::vector<Group> groups_;
};

}  // namespace

Tensor reshape(const Tensor& source, const Shape& shape) {
  if (shape == source.shape()) return source;
  check_shape(source.dtype(), shape);
  if (element_count(shape) != source.elements()) {
    throw invalid_argument("shape {} has {} elements, and shape {} has {}",
                           to_string(source.shape()), source.elements(), to_string(shape),
                           element_count(shape));
  }
  const int group = info(source.dtype()).cell_elements;
  if (group > 1 && source.shape().back() % group == 0 && shape.back() % group != 0) {
    throw invalid_argument("{} is stored in groups of {} values, which shape {} would cut through",
                           name_of(source.dtype()), group, to_string(shape));
  }
  if (std::optional<Tensor> plain = source.impl().reshaped(shape)) return *plain;
  return make_tensor<ReshapedTensor>(source, shape);
}

}  // namespace tensorgraft
