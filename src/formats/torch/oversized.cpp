#include "formats/torch/oversized.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "engine/engine.h"
#include "formats/torch/sparse.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

const SparseTensor* as_sparse(const Tensor& tensor) {
  return dynamic_cast<const SparseTensor*>(&tensor.impl());
}

void check_parts(const Tensor& tensor, std::uint64_t file_bytes) {
  const SparseTensor* sparse = as_sparse(tensor);
  if (sparse == nullptr) return;
  for (const Tensor& part : sparse->parts().tensors) {
    if (part.bytes() <= limits::inflation(file_bytes)) continue;
    throw limit_exceeded("a sparse tensor has far more indices or values than the file holds");
  }
}

bool expands(const Tensor& tensor, std::uint64_t file_bytes) {
  return tensor.bytes() > file_bytes && tensor.has_values();
}

Tensor with_counted_reads(const Tensor& tensor) {
  // A sparse tensor counts its own reads, since the writer must still know it for one.
  if (const SparseTensor* sparse = as_sparse(tensor))
    return make_tensor<SparseTensor>(tensor.shape(), sparse->parts(), true);
  const std::size_t width = info(tensor.dtype()).cell_bytes;
  return map_cells(tensor, tensor.dtype(),
                   [=](const std::byte* in, std::byte* out, std::size_t count, Worker& worker) {
                     count_oversized_read(count * width, worker);
                     std::memcpy(out, in, count * width);
                   });
}

}  // namespace

void count_oversized_read(std::uint64_t bytes, Worker& worker) {
  using Counter = std::shared_ptr<std::atomic<std::uint64_t>>;
  static const char key = 0;
  const auto& counter =
      worker.once<Counter>(&key, [] { return std::make_shared<Counter::element_type>(); });
  if (counter->fetch_add(bytes) + bytes <= limits::oversized_read_bytes) return;
  throw limit_exceeded(
      "a broadcast or sparse tensor stands for far more than the file holds, and is too large to "
      "read whole. Take a slice of it, drop it, or save it from torch as a dense tensor of its "
      "own");
}

Tensor bounded(const Tensor& tensor, std::uint64_t file_bytes) {
  check_parts(tensor, file_bytes);
  return expands(tensor, file_bytes) ? with_counted_reads(tensor) : tensor;
}

void bound(std::span<Entry> entries, std::uint64_t file_bytes) {
  std::vector<Entry*> expanding;
  for (Entry& entry : entries) {
    check_parts(entry.tensor, file_bytes);
    if (expands(entry.tensor, file_bytes)) expanding.push_back(&entry);
  }
  std::ranges::stable_sort(expanding, {}, [](const Entry* entry) { return entry->tensor.bytes(); });
  std::uint64_t left = limits::expansion(file_bytes);
  for (Entry* entry : expanding) {
    if (entry->tensor.bytes() <= left) {
      left -= entry->tensor.bytes();
    } else {
      entry->tensor = with_counted_reads(entry->tensor);
    }
  }
}

}  // namespace tensorgraft::torch
