#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tensor/impl.h"
#include "tensorgraft/checkpoint.h"

// Broadcasts, sparsity and fill values let a few bytes stand for a tensor that would take days to
// read. Such an oversized tensor is listed and sliced, but a job that goes on reading it fails.

namespace tensorgraft {

/// Throws limit_exceeded once the job has read too much of oversized tensors.
void count_oversized_read(std::uint64_t bytes, Worker& worker);

/// The same values, with each read counted as above.
Tensor with_counted_reads(const Tensor& tensor);

/// Applies `count` to the tensors that are larger than their file, except to the smallest while
/// they fit in limits::expansion().
void bound_expansion(std::span<Entry> entries, std::uint64_t file_bytes,
                     const std::function<Tensor(const Tensor&)>& count = with_counted_reads);

}  // namespace tensorgraft
