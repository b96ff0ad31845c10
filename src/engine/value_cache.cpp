#include "engine/value_cache.h"

#include <algorithm>

namespace tensorgraft {

std::shared_ptr<const std::byte> ValueCache::get(const Key& key, std::size_t size,
                                                 const std::function<void(std::byte*)>& compute) {
  // One block may need three items, as DoRA's do, which must not evict each other.
  if (size > capacity_ / 3) return nullptr;
  const std::shared_ptr<Item> item = find_or_add(key, size);
  const std::scoped_lock lock(item->computing);
  if (item->lines.empty()) {
    std::vector<CacheLine> lines((size / sizeof(CacheLine)) + 1);
    compute(reinterpret_cast<std::byte*>(lines.data()));
    item->lines = std::move(lines);
  }
  return {item, reinterpret_cast<const std::byte*>(item->lines.data())};
}

void ValueCache::clear() {
  const std::scoped_lock lock(mutex_);
  items_.clear();
  held_ = 0;
}

std::shared_ptr<ValueCache::Item> ValueCache::find_or_add(const Key& key, std::size_t size) {
  constexpr std::size_t most_items = 64;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(items_, key, &Item::key);
  if (found != items_.end()) {
    items_.splice(items_.begin(), items_, found);
    return items_.front();
  }
  for (held_ += size; held_ > capacity_ || items_.size() == most_items; items_.pop_back())
    held_ -= items_.back()->size;
  const std::shared_ptr<Item>& item = items_.emplace_front(std::make_shared<Item>());
  item->key = key;
  item->size = size;
  return item;
}

}  // namespace tensorgraft
