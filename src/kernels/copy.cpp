#include "kernels/copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

namespace tensorgraft {
namespace {

/// Calls `visit` with the size of a cell as a constant, or with 0 for an unusual one.
template <typename Visit>
void with_width(std::size_t width, const Visit& visit) {
  switch (width) {
    case 1: return visit(std::integral_constant<std::size_t, 1>());
    case 2: return visit(std::integral_constant<std::size_t, 2>());
    case 4: return visit(std::integral_constant<std::size_t, 4>());
    case 8: return visit(std::integral_constant<std::size_t, 8>());
    default: return visit(std::integral_constant<std::size_t, 0>());
  }
}

/// `Width` is the constant from with_width(). If that is 0, a cell has `width` bytes.
template <std::size_t Width>
void copy_cells(const std::byte* from, std::byte* to, CopyAxis outer, CopyAxis inner,
                std::size_t width) {
  for (std::int64_t i = 0; i < outer.size; ++i, from += outer.from, to += outer.to) {
    for (std::int64_t j = 0; j < inner.size; ++j) {
      std::memcpy(to + (j * inner.to), from + (j * inner.from), Width != 0 ? Width : width);
    }
  }
}

using Row [[gnu::vector_size(16)]] = std::uint8_t;

/// Interleaves the cells of `a` and `b`, from the halves that start at byte `At`.
template <std::size_t Width, std::size_t At, std::size_t... Byte>
Row interleaved(Row a, Row b, std::index_sequence<Byte...> /*bytes*/) {
  return __builtin_shufflevector(
      a, b,
      (At + (Byte / Width % 2 * sizeof(Row)) + (Byte / Width / 2 * Width) + (Byte % Width))...);
}

/// Transposes a square of 16 bytes a side, by interleaving its rows log2(side) times.
template <std::size_t Width>
void transpose_square(const std::byte* from, std::int64_t from_stride, std::byte* to,
                      std::int64_t to_stride) {
  constexpr std::ptrdiff_t side = 16 / Width;
  Row rows[side];  // NOLINT(modernize-avoid-c-arrays): std::array would drop the alignment.
  Row next[side];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) rows[i] = load<Row>(from + (i * from_stride));
#pragma GCC unroll 4
  for (int span = side; span > 1; span /= 2) {
#pragma GCC unroll 8
    for (std::ptrdiff_t i = 0; i < side / 2; ++i) {
      const Row a = rows[i];
      const Row b = rows[i + (side / 2)];
      next[2 * i] = interleaved<Width, 0>(a, b, std::make_index_sequence<sizeof(Row)>());
      next[(2 * i) + 1] = interleaved<Width, 8>(a, b, std::make_index_sequence<sizeof(Row)>());
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) store(to + (i * to_stride), rows[i]);
}

/// The most bytes of a row of a tile, on the source's side and on the destination's.
constexpr std::int64_t tile_source_bytes = 128;
constexpr std::int64_t tile_destination_bytes = 256;

/// Transposes a tile of whole squares by way of a buffer, so that each line of the cache is used up
/// at once on both sides. Rows of a matrix often lie a power of two apart, and evict each other.
template <std::size_t Width>
void transpose_tile(const std::byte* from, std::byte* to, CopyAxis outer, CopyAxis inner) {
  constexpr std::int64_t width = Width;
  constexpr std::int64_t side = sizeof(Row) / Width;
  constexpr std::int64_t pitch = tile_destination_bytes;
  alignas(64) std::array<std::byte, tile_source_bytes / width * pitch> tile;
  for (std::int64_t j = 0; j < inner.size; j += side) {
    for (std::int64_t i = 0; i < outer.size; i += side) {
      transpose_square<Width>(from + (i * width) + (j * inner.from), inner.from,
                              &tile[(i * pitch) + (j * width)], pitch);
    }
  }
  for (std::int64_t i = 0; i < outer.size; ++i)
    std::memcpy(to + (i * outer.to), &tile[i * pitch], inner.size * width);
}

/// `inner` is the destination's innermost axis.
template <std::size_t Width>
void copy_tile(const std::byte* from, std::byte* to, CopyAxis outer, CopyAxis inner,
               std::size_t width) {
  if constexpr (Width != 0) {
    constexpr std::int64_t side = sizeof(Row) / Width;
    if (outer.from == Width && inner.to == Width && outer.size >= side && inner.size >= side) {
      const CopyAxis rows{outer.size / side * side, outer.from, outer.to};
      const std::int64_t columns = inner.size / side * side;
      transpose_tile<Width>(from, to, rows, {columns, inner.from, inner.to});
      if (columns < inner.size) {
        copy_cells<Width>(from + (columns * inner.from), to + (columns * inner.to), rows,
                          {inner.size - columns, inner.from, inner.to}, width);
      }
      from += rows.size * outer.from;
      to += rows.size * outer.to;
      outer.size -= rows.size;
    }
  }
  copy_cells<Width>(from, to, outer, inner, width);
}

template <std::size_t Width>
void copy_plane(const std::byte* from, std::byte* to, CopyAxis outer, CopyAxis inner,
                std::size_t width) {
  constexpr std::int64_t tile_rows = Width != 0 ? tile_source_bytes / Width : 16;
  constexpr std::int64_t tile_columns = Width != 0 ? tile_destination_bytes / Width : 128;
  for (std::int64_t j = 0; j < inner.size; j += tile_columns) {
    for (std::int64_t i = 0; i < outer.size; i += tile_rows) {
      copy_tile<Width>(from + (i * outer.from) + (j * inner.from),
                       to + (i * outer.to) + (j * inner.to),
                       {std::min(tile_rows, outer.size - i), outer.from, outer.to},
                       {std::min(tile_columns, inner.size - j), inner.from, inner.to}, width);
    }
  }
}

/// Loops over the outer axes, and copies the plane of the last two axes for each index.
void copy_planes(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                 std::size_t width) {
  if (axes.size() > 2) {
    for (std::int64_t i = 0; i < axes[0].size; ++i) {
      copy_planes(from + (i * axes[0].from), to + (i * axes[0].to), axes.subspan(1), width);
    }
    return;
  }
  with_width(width, [&](auto fixed) { copy_plane<fixed>(from, to, axes[0], axes[1], width); });
}

template <std::size_t Width>
void pick_cells(const std::byte* from, std::byte* to, PickedAxis picked, std::size_t width) {
  for (const std::int64_t index : picked.indices) {
    if (static_cast<std::uint64_t>(index - picked.first) <
        static_cast<std::uint64_t>(picked.axis.size))
      std::memcpy(to, from + ((index - picked.first) * picked.axis.from),
                  Width != 0 ? Width : width);
    to += picked.axis.to;
  }
}

template <typename Word>
void swap_words(MutableBytes values, Word (*swap)(Word)) {
  for (std::size_t i = 0; i + sizeof(Word) <= values.size(); i += sizeof(Word)) {
    store(&values[i], swap(load<Word>(&values[i])));
  }
}

}  // namespace

std::vector<CopyAxis> copy_axes(const Shape& size, const Shape& from, const Shape& to) {
  std::vector<CopyAxis> axes;
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] != 1) axes.push_back({size[axis], from[axis], to[axis]});
  }
  std::ranges::sort(axes, std::greater(), [](const CopyAxis& axis) {
    return std::pair(std::abs(axis.from), std::abs(axis.to));
  });
  for (std::size_t i = axes.size(); i-- > 1;) {
    CopyAxis& outer = axes[i - 1];
    const CopyAxis inner = axes[i];
    if (outer.from == inner.from * inner.size && outer.to == inner.to * inner.size) {
      outer = {outer.size * inner.size, inner.from, inner.to};
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return axes;
}

void copy_strided(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                  std::size_t width) {
  std::vector<CopyAxis> loops(axes.begin(), axes.end());
  // An axis that is dense on both sides just makes the cell wider.
  const auto cell = static_cast<std::int64_t>(width);
  if (!loops.empty() && loops.back().from == cell && loops.back().to == cell) {
    width *= loops.back().size;
    loops.pop_back();
  }
  // The plane is the source's innermost axis by the destination's.
  const auto innermost = std::ranges::min_element(
      loops, std::less(), [](const CopyAxis& axis) { return std::abs(axis.to); });
  if (innermost != loops.end()) std::rotate(innermost, innermost + 1, loops.end());
  while (loops.size() < 2) loops.insert(loops.begin(), {1, 0, 0});
  copy_planes(from, to, loops, width);
}

void copy_picked(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes,
                 const PickedAxis& picked, std::size_t width) {
  if (axes.empty()) {
    return with_width(width, [&](auto fixed) { pick_cells<fixed>(from, to, picked, width); });
  }
  if (const CopyAxis last = axes.back(); last.from == last.to && std::cmp_equal(last.to, width))
    return copy_picked(from, to, axes.first(axes.size() - 1), picked, width * last.size);
  for (std::int64_t i = 0; i < axes[0].size; ++i)
    copy_picked(from + (i * axes[0].from), to + (i * axes[0].to), axes.subspan(1), picked, width);
}

void swap_byte_order(MutableBytes values, DType dtype) {
  const int width = info(dtype).cell_bytes / (info(dtype).kind == DTypeKind::complex ? 2 : 1);
  if (width == 2) swap_words<std::uint16_t>(values, [](auto w) { return __builtin_bswap16(w); });
  if (width == 4) swap_words<std::uint32_t>(values, [](auto w) { return __builtin_bswap32(w); });
  if (width == 8) swap_words<std::uint64_t>(values, [](auto w) { return __builtin_bswap64(w); });
}

}  // namespace tensorgraft
