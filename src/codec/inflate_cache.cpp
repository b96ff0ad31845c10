#include "codec/inflate_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace tensorgraft {
namespace {

constexpr std::size_t cached_chunks = 12;
/// Places from here on are in the file.
constexpr std::uint64_t kept_in_memory = 4 << 20;

std::shared_ptr<std::atomic<std::uint64_t>> counter_shared_with_children() {
  using Counter = std::atomic<std::uint64_t>;
  void* memory =
      ::mmap(nullptr, sizeof(Counter), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {new (memory) Counter(0), [](Counter* counter) { ::munmap(counter, sizeof(Counter)); }};
}

}  // namespace

InflateCache::Chunk InflateCache::chunk(std::uint64_t stream, std::uint64_t number,
                                        const std::function<std::string()>& inflate) {
  std::unique_lock lock(mutex_);
  const std::pair key(stream, number);
  const auto found = std::ranges::find(slots_, key, &Slot::key);
  const std::shared_ptr<Slot> slot = found == slots_.end() ? std::make_shared<Slot>() : *found;
  slot->key = key;
  std::erase(slots_, slot);
  slots_.push_front(slot);
  if (slots_.size() > cached_chunks) slots_.pop_back();
  lock.unlock();

  const std::scoped_lock inflating(slot->mutex);
  if (!slot->bytes) slot->bytes = std::make_shared<const std::string>(inflate());
  return slot->bytes;
}

std::uint64_t InflateCache::keep(Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  if (kept_.size() + bytes.size() < kept_in_memory) {
    kept_.append(as_text(bytes));
    return kept_.size() - bytes.size();
  }
  if (!file_) {
    file_bytes_ = counter_shared_with_children();
    file_ = std::make_unique<Descriptor>();
  }
  const std::uint64_t offset = file_bytes_->fetch_add(bytes.size());
  file_->write(offset, bytes);
  return kept_in_memory + offset;
}

void InflateCache::read_kept(std::uint64_t place, MutableBytes out) {
  if (place >= kept_in_memory) return file_->read(place - kept_in_memory, out);
  const std::scoped_lock lock(mutex_);
  kept_.copy(reinterpret_cast<char*>(out.data()), out.size(), place);
}

}  // namespace tensorgraft
