#include "base/buffers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "base/bytes.h"
#include "base/limits.h"

namespace tensorgraft {
namespace {

constexpr std::uint64_t smallest_mapped = 256 << 10;
/// The alignment of torch's own tensors.
constexpr std::align_val_t alignment{64};

std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

std::uint64_t whole_pages(std::uint64_t size) {
  static const auto page_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return round_up(size, page_bytes);
}

}  // namespace

void* map_huge_pages(std::size_t size) {
  size = whole_pages(size);
  void* mapped = ::mmap(nullptr, size + huge_page_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<std::uintptr_t>(mapped);
  const std::uint64_t skipped = round_up(address, huge_page_bytes) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) ::munmap(mapped, skipped);
  ::munmap(start + size, huge_page_bytes - skipped);
  ::madvise(start, size, MADV_HUGEPAGE);
  return start;
}

void unmap_pages(void* start, std::size_t size) { ::munmap(start, size); }

std::vector<Buffer> allocate_buffers(std::span<const std::uint64_t> sizes) {
  std::vector<Buffer> buffers(sizes.size());
  std::uint64_t mapped_bytes = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (!fits(mapped_bytes, sizes[i], limits::tensor_bytes)) throw std::bad_alloc();
    if (sizes[i] >= smallest_mapped) {
      mapped_bytes += whole_pages(sizes[i]);
    } else {
      buffers[i] = Buffer(static_cast<std::byte*>(::operator new(sizes[i], alignment)),
                          [](std::byte* bytes) { ::operator delete(bytes, alignment); });
    }
  }
  auto* next = static_cast<std::byte*>(mapped_bytes > 0 ? map_huge_pages(mapped_bytes) : nullptr);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (buffers[i]) continue;
    const std::uint64_t size = whole_pages(sizes[i]);
    buffers[i] = Buffer(std::exchange(next, next + size),
                        [size](std::byte* bytes) { unmap_pages(bytes, size); });
  }
  return buffers;
}

Buffer allocate_buffer(std::uint64_t size) { return allocate_buffers({&size, 1}).front(); }

void prefer_huge_pages(void* start, std::size_t size) {
  if (std::align(huge_page_bytes, huge_page_bytes, start, size) == nullptr) return;
  ::madvise(start, size / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace tensorgraft
