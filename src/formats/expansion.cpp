#include "formats/expansion.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "engine/engine.h"
#include "tensor/kinds.h"

namespace tensorgraft {

void count_oversized_read(std::uint64_t bytes, Worker& worker) {
  using Counter = std::shared_ptr<std::atomic<std::uint64_t>>;
  static const char key = 0;
  const auto& counter =
      worker.once<Counter>(&key, [] { return std::make_shared<Counter::element_type>(); });
  if (counter->fetch_add(bytes) + bytes <= limits::oversized_read_bytes) return;
  throw limit_exceeded(
      "a broadcast or sparse tensor stands for far more than the file holds, and is too large to "
      "read whole. Take a slice of it, drop it, or save it as a dense tensor of its own");
}

Tensor with_counted_reads(const Tensor& tensor) {
  const std::size_t width = info(tensor.dtype()).cell_bytes;
  return map_cells(tensor, tensor.dtype(),
                   [=](const std::byte* in, std::byte* out, std::size_t count, Worker& worker) {
                     count_oversized_read(count * width, worker);
                     std::memcpy(out, in, count * width);
                   });
}

void bound_expansion(std::span<Entry> entries, std::uint64_t file_bytes,
                     const std::function<Tensor(const Tensor&)>& count) {
  std::vector<Entry*> expanding;
  for (Entry& entry : entries) {
    if (entry.tensor.bytes() > file_bytes && entry.tensor.has_values()) expanding.push_back(&entry);
  }
  std::ranges::stable_sort(expanding, {}, [](const Entry* entry) { return entry->tensor.bytes(); });
  std::uint64_t left = limits::expansion(file_bytes);
  for (Entry* entry : expanding) {
    if (entry->tensor.bytes() <= left) {
      left -= entry->tensor.bytes();
    } else {
      entry->tensor = count(entry->tensor);
    }
  }
}

}  // namespace tensorgraft
