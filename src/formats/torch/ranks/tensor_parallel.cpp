#include "formats/torch/ranks/tensor_parallel.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "tensor/kinds.h"

namespace tensorgraft::torch {
namespace {

/// Its first and last few bytes.
std::string ends_of(const Tensor& tensor) {
  constexpr std::int64_t most = 256;
  const Tensor flat = reshape(tensor, {tensor.elements()});
  const std::int64_t count = std::min(most, flat.elements());
  std::string bytes;
  for (const std::int64_t start : {std::int64_t{0}, flat.elements() - count}) {
    std::string part(slice_along(flat, 0, start, count).bytes(), '\0');
    flat.read({{start}, {count}}, std::as_writable_bytes(std::span(part)));
    bytes += part;
  }
  return bytes;
}

}  // namespace

std::vector<RankedTensor> by_name(std::span<const std::vector<Entry>> ranks) {
  std::vector<RankedTensor> tensors;
  for (const Entry& entry : ranks.front()) tensors.push_back({entry.name, {}});
  for (const std::vector<Entry>& rank : ranks) {
    if (!std::ranges::equal(rank, tensors, {}, &Entry::name, &RankedTensor::name))
      throw data_loss("its ranks hold different tensors. They may be from different saves");
    for (std::size_t at = 0; at < rank.size(); ++at) tensors[at].parts.push_back(rank[at].tensor);
  }
  return tensors;
}

void add_replicated(const RankedTensor& tensor, Pieces& pieces) {
  const Tensor& first = tensor.parts.front();
  const Tensor& last = tensor.parts.back();
  const bool is_norm = first.shape().size() < 2 && contains(tensor.name, "norm");
  if (first.shape() != last.shape() ||
      (tensor.parts.size() > 1 && !is_norm && ends_of(first) != ends_of(last))) {
    throw unimplemented("its ranks hold different values, and its name does not tell how it is cut")
        .in_tensor(tensor.name);
  }
  pieces.add_whole(tensor.name, first);
}

}  // namespace tensorgraft::torch
