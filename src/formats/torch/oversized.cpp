#include "formats/torch/oversized.h"

#include "base/errors.h"
#include "base/limits.h"
#include "formats/expansion.h"
#include "formats/torch/sparse.h"

namespace tensorgraft::torch {
namespace {

void check_parts(const Tensor& tensor, std::uint64_t file_bytes) {
  const SparseTensor* sparse = as_sparse(tensor);
  if (sparse == nullptr) return;
  for (const Tensor& part : sparse->parts().tensors) {
    if (part.bytes() <= limits::inflation(file_bytes)) continue;
    throw limit_exceeded("a sparse tensor has far more indices or values than the file holds");
  }
}

Tensor counted_if_read(const Tensor& tensor) {
  // A sparse tensor counts its own reads, since the writer must still know it for one.
  if (const SparseTensor* sparse = as_sparse(tensor))
    return make_tensor<SparseTensor>(tensor.shape(), sparse->parts(), true);
  return with_counted_reads(tensor);
}

}  // namespace

Tensor bounded(const Tensor& tensor, std::uint64_t file_bytes) {
  check_parts(tensor, file_bytes);
  return tensor.bytes() > file_bytes && tensor.has_values() ? counted_if_read(tensor) : tensor;
}

void bound(std::span<Entry> entries, std::uint64_t file_bytes) {
  for (const Entry& entry : entries) check_parts(entry.tensor, file_bytes);
  bound_expansion(entries, file_bytes, counted_if_read);
}

}  // namespace tensorgraft::torch
