#include "edit/quantized/codes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/bytes.h"
#include "base/errors.h"
#include "edit/quantized/validation.h"
#include "kernels/copy.h"
#include "kernels/numbers.h"
#include "tensor/expression/term.h"
#include "tensor/kinds.h"

namespace tensorgraft::quantized_weights {
namespace {

/// The four nibbles of 16 bits, each in the low bits of every other byte.
std::uint64_t spread_nibbles(std::uint64_t bits) {
  bits = (bits | bits << 24) & 0x000000ff000000ff;
  return (bits | bits << 12) & 0x000f000f000f000f;
}

void unpack_nibbles(const std::byte* in, std::byte* out, std::size_t words) {
  for (std::size_t i = 0; i < words; ++i) {
    std::uint64_t bits = load<std::uint32_t>(in + (4 * i));
    bits = (bits | bits << 16) & 0x0000ffff0000ffff;
    bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
    store(out + (8 * i), (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f);
  }
}

/// The field at `shift` of each of `count` words at `low`. What does not fit there is in the words
/// at `high`. A fixed count makes this vector code at -O2.
template <std::size_t count>
void take_field(const std::byte* low, const std::byte* high, int shift, int bits, std::byte* out) {
  const auto lows = load<std::array<std::uint32_t, count>>(low);
  const auto highs = load<std::array<std::uint32_t, count>>(high);
  const std::uint32_t mask = (1U << bits) - 1;
  std::array<std::uint8_t, count> fields{};
  for (std::size_t i = 0; i < count; ++i)
    fields[i] = ((lows[i] >> shift) | (highs[i] << 1 << (31 - shift))) & mask;
  store(out, fields);
}

/// The fewest fields that fill whole words, and how many words they fill.
int fields_per_group(int bits) { return 32 / std::gcd(bits, 32); }
int words_per_group(int bits) { return bits / std::gcd(bits, 32); }

void unpack_fields(int bits, const std::byte* in, std::byte* out, std::size_t groups,
                   std::size_t width) {
  if (width == 1 && bits == 4) return unpack_nibbles(in, out, groups);
  if (width == 1 && bits == 8) {
    std::copy_n(in, 4 * groups, out);
    return;
  }
  constexpr std::size_t batch = 16;
  const std::size_t row_bytes = 4 * width;
  const std::size_t end = groups * fields_per_group(bits) * bits;
  for (std::size_t bit = 0; bit < end; bit += bits, out += width) {
    const std::byte* const low = in + (bit / 32 * row_bytes);
    const std::byte* const high = in + ((bit + bits - 1) / 32 * row_bytes);
    const int shift = static_cast<int>(bit % 32);
    std::size_t i = 0;
    for (; i + batch <= width; i += batch)
      take_field<batch>(low + (4 * i), high + (4 * i), shift, bits, out + i);
    for (; i < width; ++i) take_field<1>(low + (4 * i), high + (4 * i), shift, bits, out + i);
  }
}

class ByGroupTensor final : public DerivedTensor {
 public:
  ByGroupTensor(const Tensor& table, Shape shape, std::size_t axis, Tensor groups,
                SharedText weight)
      : DerivedTensor(DType::float32, std::move(shape), table),
        axis_(axis),
        groups_(std::move(groups)),
        weight_(std::move(weight)) {}

  bool has_values() const override { return source().has_values() && groups_.has_values(); }

  void for_each_extent(const ExtentVisitor& visit) const override {
    source().for_each_extent(visit);
    groups_.impl().for_each_extent(visit);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::vector<std::int32_t> groups = groups_in(box, worker);
    if (axis_ == 0) {
      for (std::int64_t row = 0; row < box.size[0]; ++row)
        source().read({{groups[row], box.start[1]}, {1, box.size[1]}}, out.at({row, 0}), worker);
      return;
    }
    std::vector<float> values(source().shape()[1]);
    for (std::int64_t row = 0; row < box.size[0]; ++row) {
      read_dense(source(), {{box.start[0] + row, 0}, {1, std::ssize(values)}},
                 reinterpret_cast<std::byte*>(values.data()), worker);
      std::byte* const cells = out.at({row, 0}).data;
      for (std::int64_t i = 0; i < box.size[1]; ++i)
        store(cells + (i * out.strides[1]), values[groups[i]]);
    }
  }

 private:
  std::vector<std::int32_t> groups_in(const Box& box, Worker& worker) const {
    std::vector<std::int32_t> groups(box.size[axis_]);
    read_dense(groups_.impl(), {{box.start[axis_]}, {box.size[axis_]}},
               reinterpret_cast<std::byte*>(groups.data()), worker);
    const std::int64_t count = source().shape()[axis_];
    for (const std::int32_t group : groups) {
      if (group >= 0 && group < count) continue;
      throw data_loss("its g_idx names group {}, but its scales have groups 0 to {}", group,
                      count - 1)
          .in_tensor(weight_.string());
    }
    return groups;
  }

  std::size_t axis_;
  Tensor groups_;
  SharedText weight_;
};

}  // namespace

Tensor bit_fields(const Tensor& words, std::size_t axis, int bits, std::int64_t length) {
  return unpack(words, length,
                {DType::uint8, axis, words_per_group(bits), fields_per_group(bits),
                 std::bind_front(unpack_fields, bits)});
}

Tensor interleaved_nibbles(const Tensor& words) {
  const auto function = [](const std::byte* in, std::byte* out, std::size_t count, std::size_t) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto word = load<std::uint32_t>(in + (4 * i));
      store(out + (8 * i), spread_nibbles(word & 0xffff) | spread_nibbles(word >> 16) << 8);
    }
  };
  return unpack(words, 8 * words.shape().back(),
                {DType::uint8, words.shape().size() - 1, 1, 8, function});
}

Tensor nibble_values(const Tensor& packed, std::int64_t length, const NibbleTable& table,
                     FirstNibble first) {
  const std::int64_t cell_bytes = packed.impl().cell_bytes();
  const int shift = first == FirstNibble::low ? 0 : 4;
  const auto function = [=](const std::byte* in, std::byte* out, std::size_t cells, std::size_t) {
    // One load and one store for each byte.
    std::array<std::array<float, 2>, 256> pairs{};
    for (std::size_t byte = 0; byte < pairs.size(); ++byte)
      pairs[byte] = {table[(byte >> shift) & 15], table[(byte >> (4 - shift)) & 15]};
    for (std::size_t i = 0, end = cells * cell_bytes; i < end; ++i)
      store(out + (8 * i), pairs[std::to_integer<std::size_t>(in[i])]);
  };
  return unpack(packed, length,
                {DType::float32, packed.impl().cells().size() - 1, 1, 2 * cell_bytes, function});
}

Tensor byte_values(const Tensor& bytes, const std::array<float, 256>& table) {
  return map_cells(bytes, DType::float32,
                   [table](const std::byte* in, std::byte* out, std::size_t count, Worker&) {
                     for (std::size_t i = 0; i < count; ++i)
                       store(out + (4 * i), table[std::to_integer<std::size_t>(in[i])]);
                   });
}

Tensor scale_values(const Tensor& scales) {
  if (scales.dtype() != DType::uint8 && scales.dtype() != DType::float8_e8m0fnu) {
    require_floats(scales, "its scale");
    return scales;
  }
  std::array<float, 256> powers{};
  for (int byte = 0; byte < 255; ++byte) powers[byte] = std::ldexp(1.0F, byte - 127);
  powers.back() = std::numeric_limits<float>::quiet_NaN();
  return byte_values(scales, powers);
}

Tensor by_group(const Tensor& table, std::size_t axis, const Tensor& groups,
                const SharedText& weight) {
  require_rank(table, 2, "its scales");
  require_rank(groups, 1, "its g_idx");
  require_dtype(groups, DType::int32, "its g_idx");
  Shape shape = table.shape();
  shape[axis] = groups.elements();
  return make_tensor<ByGroupTensor>(cached(evaluate(table, DType::float32)), std::move(shape), axis,
                                    cached(groups), weight);
}

}  // namespace tensorgraft::quantized_weights
