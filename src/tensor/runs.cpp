#include "tensor/runs.h"

#include <bit>

#include "base/box.h"
#include "engine/engine.h"

namespace tensorgraft {
namespace {

/// Lengthens a run over the next outer axis, and returns true, if the gaps are worth reading.
bool bridge_axis(std::int64_t& run_bytes, std::int64_t size, std::int64_t stride) {
  if (!is_worth_bridging(run_bytes, stride - run_bytes)) return false;
  run_bytes += (size - 1) * stride;
  return true;
}

/// Reads the runs into scratch memory, in the order they are stored, and copies the cells out from
/// there. Halves the work until the runs fit.
struct StridedRead {
  const RunReader& read_run;
  std::int64_t width;
  MutableBytes scratch;

  /// Returns false, and reads nothing, unless the cells are one run on both sides.
  bool read_if_dense(std::int64_t offset, std::span<const CopyAxis> axes, std::byte* out) const {
    if (axes.size() > 1 || (axes.size() == 1 && (axes[0].from != width || axes[0].to != width)))
      return false;
    read_run(offset, {out, static_cast<std::size_t>(width * (axes.empty() ? 1 : axes[0].size))});
    return true;
  }

  void read(std::int64_t offset, std::vector<CopyAxis> axes, std::byte* out) const {
    if (read_if_dense(offset, axes, out)) return;
    std::size_t outer = axes.size();
    std::int64_t run_bytes = width;
    while (outer > 0 && bridge_axis(run_bytes, axes[outer - 1].size, axes[outer - 1].from)) --outer;
    Shape runs;
    Shape run_strides;
    for (const CopyAxis& axis : std::span(axes).first(outer)) {
      runs.push_back(axis.size);
      run_strides.push_back(axis.from);
    }
    // Pad the runs: at a pitch that is a power of two they would all map to the same cache sets.
    const std::int64_t pitch = run_bytes + (outer > 0 && run_bytes % 512 == 0 ? 64 : 0);
    if (element_count(runs) > std::ssize(scratch) / pitch)
      return read_halves(offset, std::move(axes), out);

    Shape index(outer);
    std::byte* next = scratch.data();
    do {
      read_run(offset + offset_of(index, run_strides), {next, static_cast<std::size_t>(run_bytes)});
      next += pitch;
    } while (advance(index, runs));
    const Shape packed = dense_strides(runs, pitch);
    for (std::size_t axis = 0; axis < outer; ++axis) axes[axis].from = packed[axis];
    copy_strided(scratch.data(), out, axes, width);
  }

  void read_halves(std::int64_t offset, std::vector<CopyAxis> axes, std::byte* out) const {
    const CopyAxis cut = axes[0];
    // A power of two keeps the halves in whole tiles.
    const auto half = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(cut.size - 1));
    for (const auto& [start, size] :
         {std::pair<std::int64_t, std::int64_t>(0, half), std::pair(half, cut.size - half)}) {
      axes[0].size = size;
      read(offset + (start * cut.from), {axes.begin() + (size == 1 ? 1 : 0), axes.end()},
           out + (start * cut.to));
    }
  }
};

}  // namespace

std::uint64_t waste_of_runs(std::int64_t runs, std::int64_t run_bytes, std::int64_t wanted) {
  // A system call takes about as long as spilling this much.
  constexpr std::int64_t call_bytes = 1024;
  const std::int64_t gaps = std::max<std::int64_t>((runs * run_bytes) - wanted, 0);
  // Making a spill takes up to three passes itself. So gaps of up to twice the wanted bytes count
  // only half, which keeps their total below the one pass that leads to a spill.
  return (gaps / 2 <= wanted ? gaps / 2 : gaps) +
         (run_bytes < short_run_bytes ? (runs - 1) * call_bytes : 0);
}

std::uint64_t waste_of_strides(const Shape& size, const Shape& strides, std::int64_t width) {
  std::int64_t runs = 1;
  std::int64_t run_bytes = width;
  std::int64_t wanted = width;
  for (std::size_t axis = size.size(); axis-- > 0;) {
    if (size[axis] == 1 || strides[axis] == 0) continue;
    wanted *= size[axis];
    if (runs > 1 || !bridge_axis(run_bytes, size[axis], strides[axis])) runs *= size[axis];
  }
  return waste_of_runs(runs, run_bytes, wanted);
}

void read_strided(const RunReader& read_run, std::int64_t offset, std::vector<CopyAxis> axes,
                  std::int64_t width, std::byte* out, Worker& worker) {
  StridedRead reading{read_run, width, {}};
  if (reading.read_if_dense(offset, axes, out)) return;
  // A transpose is fast only if the scratch holds enough rows of the source to fill several cache
  // lines in each row of the destination.
  const bool transposes = axes.front().to < axes.back().to;
  const Worker::Scratch scratch(worker, {.scattered = transposes});
  reading.scratch = {scratch.data(), std::min(scratch.size(), 3 * worker.scratch_bytes())};
  reading.read(offset, std::move(axes), out);
}

}  // namespace tensorgraft
