#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/engine.h"
#include "kernels/copy.h"
#include "tensor/impl.h"

// How the kinds of tensor deliver cells of `width` bytes from memory into a Window.

namespace tensorgraft {

/// Copies one box of an array that has these strides in bytes.
inline void copy_box(const std::byte* array, const Shape& strides, const Box& box,
                     const Window& out, std::int64_t width) {
  copy_strided(array + offset_of(box.start, strides), out.data,
               copy_axes(box.size, strides, out.strides), width);
}

/// Copies `cells`, which are in C order, to the place of `block` in the window.
inline void copy_block(const std::byte* cells, const Box& block, const Window& out,
                       std::int64_t width) {
  copy_strided(cells, out.data + offset_of(block.start, out.strides),
               copy_axes(block.size, dense_strides(block.size, width), out.strides), width);
}

/// Fills `block` of the window with what `convert(first, count, to)` writes: the block's `count`
/// cells from number `first` on, in C order. A dense window takes them directly, in one call. Any
/// other gets them by way of a scratch, which may be smaller than the block.
template <typename Convert>
void convert_block(const Box& block, const Window& out, std::int64_t width, Worker& worker,
                   const Convert& convert) {
  std::byte* const start = out.data + offset_of(block.start, out.strides);
  const auto axes = copy_axes(block.size, dense_strides(block.size, width), out.strides);
  if (axes.empty() || (axes.size() == 1 && axes[0].to == width))
    return convert(0, element_count(block.size), start);
  const Worker::Scratch converted(worker);
  const BlockGrid grid(block.size, std::ssize(converted) / width);
  for (std::int64_t i = 0, first = 0; i < grid.count(); ++i) {
    const Box part = shifted_by(grid.block(i), block.start);
    const std::int64_t count = element_count(part.size);
    convert(first, count, converted.data());
    copy_block(converted.data(), part, out, width);
    first += count;
  }
}

}  // namespace tensorgraft
