#include "formats/torch/vast.h"

#include "base/errors.h"
#include "base/limits.h"
#include "formats/torch/sparse.h"
#include "tensor/engine.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {

bool is_vast(std::uint64_t bytes, std::uint64_t stored_bytes) {
  return bytes > limits::vast_bytes && bytes / limits::vast_ratio > stored_bytes;
}

void count_vast_read(std::uint64_t bytes, Worker& worker) {
  using Counter = std::shared_ptr<std::atomic<std::uint64_t>>;
  static const char key = 0;
  const auto& counter =
      worker.once<Counter>(&key, [] { return std::make_shared<Counter::element_type>(); });
  if (counter->fetch_add(bytes) + bytes <= limits::vast_read_bytes) return;
  throw limit_exceeded(
      "a broadcast or sparse tensor stands for far more than the file holds, and is too large to "
      "read whole. Take a slice of it, or drop it");
}

Tensor bounded(const Tensor& tensor, std::uint64_t file_bytes) {
  // A sparse tensor counts its own reads, since the writer must still know it for one.
  if (const auto* sparse = dynamic_cast<const SparseTensor*>(&tensor.impl())) {
    for (const Tensor& part : sparse->parts().tensors) {
      if (part.bytes() <= limits::inflation(file_bytes)) continue;
      throw limit_exceeded("a sparse tensor has far more indices or values than the file holds");
    }
    return tensor;
  }
  if (!is_vast(tensor.bytes(), file_bytes) || !tensor.has_values()) return tensor;
  const std::size_t width = info(tensor.dtype()).cell_bytes;
  return map_cells(tensor, tensor.dtype(),
                   [=](const std::byte* in, std::byte* out, std::size_t count, Worker& worker) {
                     count_vast_read(count * width, worker);
                     std::memcpy(out, in, count * width);
                   });
}

}  // namespace tensorgraft::torch
