#include "kernels/cast.h"

#include <array>

#include "base/bytes.h"
#include "kernels/vector.h"

namespace tensorgraft {
namespace {

/// A one-byte dtype has only 256 values, so each is cast once and the rest is table look-ups.
template <typename Out>
std::uint64_t cast_by_table(DType from, const std::byte* in, DType to, std::byte* out,
                            std::size_t count) {
  std::array<std::byte, 256 * sizeof(Out)> results{};
  std::array<std::uint64_t, 256> overflowed{};
  for (std::size_t i = 0; i < 256; ++i) {
    const auto value = static_cast<std::byte>(i);
    overflowed[i] = cast_floats_reference(from, &value, to, &results[i * sizeof(Out)], 1);
  }
  std::uint64_t overflows = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = static_cast<std::size_t>(in[i]);
    store(out + (i * sizeof(Out)), load<Out>(&results[value * sizeof(Out)]));
    overflows += overflowed[value];
  }
  return overflows;
}

}  // namespace

std::uint64_t cast_floats(DType from, const std::byte* in, DType to, std::byte* out,
                          std::size_t count) {
  if (const VectorKernels::Cast kernel = vector_kernels().front().cast(from, to))
    return kernel(in, out, count);
  if (info(from).cell_bytes == 1 && count > 256) {
    if (info(to).cell_bytes == 2) return cast_by_table<std::uint16_t>(from, in, to, out, count);
    if (info(to).cell_bytes == 4) return cast_by_table<std::uint32_t>(from, in, to, out, count);
  }
  return cast_floats_reference(from, in, to, out, count);
}

}  // namespace tensorgraft
