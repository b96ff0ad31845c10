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
};

/// Reads all requests on all threads, straight into their destinations.
void read_all(std::span<const ReadRequest> requests, Engine& engine);

/// Reads every value and keeps none, to learn whether a later read would fail.
void verify_all(const std::vector<Tensor>& tensors, const JobOptions& job);

/// Whether two tensors have the same dtype, shape and bytes.
bool same_values(const Tensor& a, const Tensor& b, const JobOptions& job);

}  // namespace tensorgraft
