#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/copy.h"

// Cells that lie in a file at even strides are read in runs of bytes.

namespace tensorgraft {

class Worker;

/// A run of bytes shorter than this is not worth a system call of its own.
inline constexpr std::int64_t short_run_bytes = 256;
/// Reading through a gap this small is cheaper than another system call.
inline constexpr std::int64_t bridged_gap_bytes = 4096;

/// Whether to read through the gap between two runs. A gap may be larger than half of a run only if
/// the run is short.
inline bool is_worth_bridging(std::int64_t run_bytes, std::int64_t gap_bytes) {
  return gap_bytes <= (run_bytes < short_run_bytes ? bridged_gap_bytes
                                                   : std::min(run_bytes / 2, bridged_gap_bytes));
}

/// TensorImpl::waste_of() a box of `wanted` bytes that is read as `runs` runs of `run_bytes`.
std::uint64_t waste_of_runs(std::int64_t runs, std::int64_t run_bytes, std::int64_t wanted);

/// The waste of read_strided() on a box of `size`. The strides must fall from axis to axis, or be
/// 0.
std::uint64_t waste_of_strides(const Shape& size, const Shape& strides, std::int64_t width);

using RunReader = std::function<void(std::int64_t offset, MutableBytes out)>;

/// Reads the cells of `width` bytes that lie along `axes`, which come from copy_axes(), from
/// `offset` on.
void read_strided(const RunReader& read_run, std::int64_t offset, std::vector<CopyAxis> axes,
                  std::int64_t width, std::byte* out, Worker& worker);

}  // namespace tensorgraft
