#include "kernels/cast.h"

#include "base/bytes.h"
#include "kernels/vector.h"

namespace tensorgraft {
namespace {

template <typename Bits>
std::size_t count_zero_bits(const std::byte* values, std::size_t count) {
  const auto is_zero = [&](std::size_t i) {
    return static_cast<Bits>(load<Bits>(values + (i * sizeof(Bits))) << 1U) == 0 ? 1 : 0;
  };
  // Runs of a fixed length become vector code at -O2. A counter as narrow as the values fills whole
  // registers, and cannot wrap within a run.
  constexpr std::size_t run = sizeof(Bits) == 1 ? 240 : 1024;
  std::size_t zeros = 0;
  for (; count >= run; count -= run, values += run * sizeof(Bits)) {
    Bits in_run = 0;
    for (std::size_t i = 0; i < run; ++i) in_run += is_zero(i);
    zeros += in_run;
  }
  for (std::size_t i = 0; i < count; ++i) zeros += is_zero(i);
  return zeros;
}

}  // namespace

std::size_t count_zeros(DType dtype, const std::byte* values, std::size_t count) {
  switch (info(dtype).cell_bytes) {
    case 1: return count_zero_bits<std::uint8_t>(values, count);
    case 2: return count_zero_bits<std::uint16_t>(values, count);
    case 4: return count_zero_bits<std::uint32_t>(values, count);
    default: return count_zero_bits<std::uint64_t>(values, count);
  }
}

std::uint64_t cast_floats(DType from, const std::byte* in, DType to, std::byte* out,
                          std::size_t count) {
  return vector_kernels().front().cast(from, in, to, out, count);
}

}  // namespace tensorgraft
