#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/buffers.h"

// Memory for the many small parts of an index. Most of the time that opening a large one takes
// would otherwise go to the allocator, and to the first touch of small pages.

namespace tensorgraft {

/// Chunks start small, for a small index, and grow until one huge page is the cheaper choice.
constexpr std::size_t next_chunk_bytes(std::size_t bytes) {
  return bytes < huge_page_bytes / 16 ? 4 * bytes : huge_page_bytes;
}

/// Hands out bytes, which are all freed together.
class Arena {
 public:
  /// The bytes are neither initialised nor aligned.
  std::byte* allocate(std::size_t size) {
    if (size > room_) {
      room_ = std::max(size, chunk_bytes_);
      next_ = chunks_.emplace_back(allocate_buffer(room_)).get();
      chunk_bytes_ = next_chunk_bytes(chunk_bytes_);
    }
    room_ -= size;
    return std::exchange(next_, next_ + size);
  }

  /// A copy of `text` that lives as long as the arena.
  std::string_view keep(std::string_view text) {
    char* copy = reinterpret_cast<char*>(allocate(text.size()));
    return {copy, text.copy(copy, text.size())};
  }

 private:
  std::vector<Buffer> chunks_;
  std::byte* next_ = nullptr;
  std::size_t room_ = 0;
  std::size_t chunk_bytes_ = 1024;
};

/// Like std::make_shared, but consecutive objects share one allocation and are destroyed together,
/// when none is referred to. An object that owned another of the same pool would leak both.
template <typename T>
class ChunkPool {
 public:
  template <typename... Args>
  std::shared_ptr<T> make(Args&&... arguments) {
    if (!chunk_ || chunk_->count == chunk_->capacity) {
      const std::size_t bytes = chunk_ ? next_chunk_bytes(chunk_->capacity * sizeof(T)) : sizeof(T);
      chunk_ = std::make_shared<Chunk>(bytes / sizeof(T));
    }
    T* made = std::construct_at(chunk_->items() + chunk_->count, std::forward<Args>(arguments)...);
    ++chunk_->count;
    return {chunk_, made};
  }

 private:
  struct Chunk {
    explicit Chunk(std::size_t most) : memory(allocate_buffer(most * sizeof(T))), capacity(most) {}
    Chunk(const Chunk&) = delete;
    Chunk& operator=(const Chunk&) = delete;
    ~Chunk() { std::destroy_n(items(), count); }

    T* items() const { return reinterpret_cast<T*>(memory.get()); }

    Buffer memory;
    std::size_t capacity;
    std::size_t count = 0;
  };

  std::shared_ptr<Chunk> chunk_;
};

}  // namespace tensorgraft
