#pragma once

#include <cstdint>
#include <span>

#include "tensorgraft/checkpoint.h"

// The bounds of formats/expansion.h, for files that may hold torch's sparse tensors.

namespace tensorgraft::torch {

/// `tensor`, from a file of that size, with its reads counted if it is larger than the file. Throws
/// limit_exceeded for a sparse one whose parts, which a read holds in memory, are far larger than
/// that.
Tensor bounded(const Tensor& tensor, std::uint64_t file_bytes);

/// The same for all tensors of a file, except that the smallest go uncounted while they fit in
/// limits::expansion().
void bound(std::span<Entry> entries, std::uint64_t file_bytes);

}  // namespace tensorgraft::torch
