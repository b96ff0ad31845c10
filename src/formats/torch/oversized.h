#pragma once

#include <cstdint>
#include <span>

#include "tensor/impl.h"
#include "tensorgraft/checkpoint.h"

// Overlapping strides and sparsity let a few bytes stand for a tensor that would take days to read.
// Such a one is listed and sliced, but a job that goes on reading it fails.

namespace tensorgraft::torch {

/// Throws limit_exceeded once the job has read too much of oversized tensors.
void count_oversized_read(std::uint64_t bytes, Worker& worker);

/// `tensor`, from a file of that size, with its reads counted if it is larger than the file. Throws
/// limit_exceeded for a sparse one whose parts, which a read holds in memory, are far larger than
/// that.
Tensor bounded(const Tensor& tensor, std::uint64_t file_bytes);

/// The same for all tensors of a file, except that the smallest go uncounted while they fit in
/// limits::expansion().
void bound(std::span<Entry> entries, std::uint64_t file_bytes);

}  // namespace tensorgraft::torch
