#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace tensorgraft {

using Buffer = std::shared_ptr<std::byte>;

/// Memory for a caller's arrays, not initialised. Each buffer is freed by itself.
///
/// Touching fresh memory for the first time costs several times what reading a cached file into it
/// does, unless its pages are huge. So the large buffers lie side by side in one mapping that asks
/// for those, and no huge page is wasted on the end of one.
std::vector<Buffer> allocate_buffers(std::span<const std::uint64_t> sizes);

}  // namespace tensorgraft
