#include "tensor/expression/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/errors.h"
#include "kernels/cast.h"
#include "kernels/numbers.h"

namespace tensorgraft {
namespace {

/// Attention masks use -1e9 or less in the place of -Inf. This is -1e9 as bfloat16 has it.
constexpr double highest_mask_constant = -998244352;

/// A value this many binary orders below a tensor's largest is as good as zero already, as the
/// weights of a unit that died in training are.
constexpr int negligible_orders = 40;

double smallest_positive(DType dtype) {
  constexpr std::uint64_t bits = 1;
  double value = 0;
  cast_floats(dtype, reinterpret_cast<const std::byte*>(&bits), DType::float64,
              reinterpret_cast<std::byte*>(&value), 1);
  return value;
}

template <typename Visit>
void for_each_float(DType dtype, const std::byte* values, std::size_t count, const Visit& visit) {
  const std::size_t width = info(dtype).cell_bytes;
  std::array<double, batch_elements> batch;
  for (std::size_t start = 0; start < count; start += batch.size()) {
    const std::size_t size = std::min(batch.size(), count - start);
    widen(dtype, {values + (start * width), size * width}, batch.data());
    for (const double value : std::span(batch).first(size)) visit(value);
  }
}

/// How many values a cast to `to` turns from a mask's constant into the -Inf that it stands for.
std::uint64_t count_mask_constants(DType from, const std::byte* in, DType to, std::size_t count) {
  std::uint64_t constants = 0;
  double last = 0;
  double result = 0;
  for_each_float(from, in, count, [&](double value) {
    if (!std::isfinite(value) || value > highest_mask_constant) return;
    if (std::exchange(last, value) != value) {
      std::array<std::byte, sizeof(double)> narrow{};
      cast_floats(DType::float64, reinterpret_cast<const std::byte*>(&value), to, narrow.data(), 1);
      cast_floats(to, narrow.data(), DType::float64, reinterpret_cast<std::byte*>(&result), 1);
    }
    if (std::isinf(result)) ++constants;
  });
  return constants;
}

/// Whether a cast turns over a quarter of the values that matter into zeros. Reads all of them.
bool much_underflows(const TensorImpl& source, DType dtype, Worker& worker) {
  const double limit = smallest_positive(dtype) / 2;
  double largest = 0;
  std::uint64_t kept = 0;
  std::map<int, std::uint64_t> lost_by_exponent;
  const Worker::Scratch memory(worker, source.access());
  const BlockGrid grid(source.cells(), std::ssize(memory) / source.cell_bytes());
  for (std::int64_t i = 0; i < grid.count(); ++i) {
    const Box block = grid.block(i);
    read_dense(source, block, memory.data(), worker);
    for_each_float(source.dtype(), memory.data(), element_count(block.size), [&](double value) {
      if (value == 0 || !std::isfinite(value)) return;
      largest = std::max(largest, std::fabs(value));
      ++(std::fabs(value) > limit ? kept : lost_by_exponent[std::ilogb(value)]);
    });
    worker.advance(0);
  }
  std::uint64_t lost = 0;
  for (const auto& [exponent, count] : lost_by_exponent) {
    if (exponent >= std::ilogb(largest) - negligible_orders) lost += count;
  }
  // One value is not much of a short tensor, unless it is the only one.
  return 3 * lost > kept && (lost > 1 || kept == 0);
}

}  // namespace

Rounder::Rounder(const Expression& exact, DType from, DType to, Rounding rounding)
    : exact_(exact),
      from_(from),
      to_(to),
      rounding_(std::move(rounding)),
      // bfloat16 has the range of float32.
      may_underflow_(rounding_.underflow == Underflow::count && is_floating(to) &&
                     smallest_positive(to) > smallest_positive(from) &&
                     (to != DType::bfloat16 || from != DType::float32)) {}

void Rounder::round(const std::byte* in, std::byte* out, std::size_t count, Worker& worker) const {
  std::uint64_t too_large = 0;
  if (!is_floating(to_)) {
    too_large = narrow_to_integers({reinterpret_cast<const double*>(in), count}, to_, out);
  } else if (from_ == to_) {
    std::copy_n(in, count * info(to_).cell_bytes, out);
  } else if (too_large = cast_floats(from_, in, to_, out, count); too_large > 0) {
    too_large -= count_mask_constants(from_, in, to_, count);
  }
  const std::uint64_t too_small = may_underflow_ ? underflows(in, out, count, worker) : 0;
  if (!add_losses(too_large + too_small, worker)) return;
  within_tensor(rounding_.name, [&] {
    throw invalid_argument("the cast from {} {} for {}. Use a wider dtype", name_of(from_),
                           too_large > 0 ? "overflows: some values are too large"
                                         : "underflows: many values are too small",
                           name_of(to_));
  });
}

void Rounder::report_undefined(std::uint64_t count, Worker& worker) const {
  if (!add_losses(count, worker)) return;
  within_tensor(rounding_.name, [] {
    throw invalid_argument("the arithmetic turns finite values into Inf or NaN");
  });
}

bool Rounder::add_losses(std::uint64_t count, Worker& worker) const {
  worker.overflows += count;
  return count > 0 && rounding_.overflow == Overflow::fail && !worker.audits_overflows;
}

/// How many of these values became zero, if over a quarter of the whole tensor's do, and else 0. So
/// the verdict does not depend on the size of blocks. The whole tensor is read only when a block
/// loses over a quarter, as some block must if the tensor does.
std::uint64_t Rounder::underflows(const std::byte* in, const std::byte* out, std::size_t count,
                                  Worker& worker) const {
  const std::size_t zeros = count_zeros(to_, out, count);
  const std::size_t kept = count - zeros;
  if (3 * zeros <= kept) return 0;
  const std::size_t lost = zeros - std::min(zeros, count_zeros(from_, in, count));
  if (3 * lost <= kept) return 0;
  if (worker.once<bool>(this,
                        [&] { return much_underflows(as_tensor(exact_).impl(), to_, worker); }))
    return lost;
  may_underflow_ = false;
  return 0;
}

}  // namespace tensorgraft
