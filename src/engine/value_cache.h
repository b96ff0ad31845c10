#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace tensorgraft {

/// The unit of memory that is aligned for any register.
struct alignas(64) CacheLine {
  std::byte first;
};

/// Values that many blocks of a job need, such as a factor of a product. All threads share them,
/// and those that were used longest ago make room for new ones.
class ValueCache {
 public:
  /// A tensor, and which part of it.
  using Key = std::pair<const void*, std::int64_t>;

  explicit ValueCache(std::size_t capacity) : capacity_(capacity) {}

  /// The `size` bytes that `compute` writes, aligned for any register. Null when they would take
  /// too much of the cache. `compute` may itself use the cache, for other keys.
  std::shared_ptr<const std::byte> get(const Key& key, std::size_t size,
                                       const std::function<void(std::byte*)>& compute);
  void clear();

 private:
  struct Item {
    Key key;
    std::size_t size = 0;
    std::mutex computing;
    std::vector<CacheLine> lines;
  };

  std::shared_ptr<Item> find_or_add(const Key& key, std::size_t size);

  std::size_t capacity_;
  std::mutex mutex_;
  /// The last used comes first.
  std::list<std::shared_ptr<Item>> items_;
  std::size_t held_ = 0;
};

}  // namespace tensorgraft
