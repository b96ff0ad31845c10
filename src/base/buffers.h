#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace tensorgraft {

using Buffer = std::shared_ptr<std::byte>;

inline constexpr std::size_t huge_page_bytes = 2 << 20;

/// Uninitialised memory for a caller's arrays. Each buffer can be freed independently.
///
/// Touching fresh memory for the first time costs several times as much as reading a cached file
/// into it, unless its pages are huge. So the large buffers share one mapping of huge pages, which
/// also avoids wasting part of a huge page at the end of each buffer.
std::vector<Buffer> allocate_buffers(std::span<const std::uint64_t> sizes);

Buffer allocate_buffer(std::uint64_t size);

/// Maps memory that starts on a huge page. Any whole pages of it may be unmapped separately.
void* map_huge_pages(std::size_t size);
void unmap_pages(void* start, std::size_t size);

/// Asks for huge pages in memory that has not been touched yet.
void prefer_huge_pages(void* start, std::size_t size);

/// An allocator for tables that are filled at once and read at random, where page faults and TLB
/// misses on small pages would take most of the time.
template <typename T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <typename Other>
  explicit HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    const std::size_t size = count * sizeof(T);
    return static_cast<T*>(size < huge_page_bytes ? ::operator new(size) : map_huge_pages(size));
  }

  void deallocate(T* items, std::size_t count) {
    const std::size_t size = count * sizeof(T);
    size < huge_page_bytes ? ::operator delete(items) : unmap_pages(items, size);
  }

  bool operator==(const HugePageAllocator&) const = default;
};

/// Reserves room for a list that may be very long. The part that stays empty costs no memory.
template <typename T>
void reserve_large(std::vector<T>& items, std::size_t count) {
  items.reserve(count);
  prefer_huge_pages(items.data(), count * sizeof(T));
}

}  // namespace tensorgraft
