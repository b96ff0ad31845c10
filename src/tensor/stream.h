#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "engine/engine.h"
#include "tensor/impl.h"

// Ways to get at the values of whole tensors.

namespace tensorgraft {

/// Hands a fixed-width tensor's bytes to `consume` block by block, in order, on this thread.
void for_each_block(const TensorImpl& tensor, Worker& worker,
                    const std::function<void(Bytes)>& consume);

/// The same for the elements of a string or variant tensor.
void for_each_string(const TensorImpl& tensor, Worker& worker,
                     const std::function<void(std::string_view)>& consume);

/// A box of cells to read into C order at `out`.
struct ReadRequest {
  const TensorImpl* tensor;
  Box box;
  std::byte* out;
  /// Whether the tensor is a slice of a larger one, whose extents must then not be fetched ahead.
  bool is_excerpt = false;
};

/// Reads all requests on all threads, straight into their destinations.
void read_all(std::span<const ReadRequest> requests, Engine& engine);

/// Ends a job that read `bytes` of a tensor on request. It fails if a file has changed. A format
/// has one checksum for a tensor, so that is checked only if the tensor is small or was read whole,
/// and then only once.
void verify_slice(const TensorImpl& tensor, std::uint64_t bytes, Engine& engine);

/// Whether a tensor is checked whole before any part of it is handed out.
bool is_checked_on_first_touch(const TensorImpl& tensor);

/// Checks the tensor's checksums. Reads nothing if it has none, or if they have passed before.
void verify_once(const Tensor& tensor, const JobOptions& job);

/// Reads every value and keeps none, to learn whether a later read would fail.
void verify_all(const std::vector<Tensor>& tensors, const JobOptions& job);

/// Whether two tensors have the same dtype, shape and bytes.
bool same_values(const Tensor& a, const Tensor& b, const JobOptions& job);

}  // namespace tensorgraft
