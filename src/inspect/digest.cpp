#include "base/errors.h"
#include "kernels/sha256.h"
#include "tensor/stream.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {
namespace {

std::string digest_of(const TensorImpl& tensor, Worker& worker) {
  if (!tensor.has_values()) return "";
  Sha256 hash;
  if (holds_strings(tensor.dtype())) {
    // A variant gets no digest, but is still read, so that its checksum is checked.
    for_each_string(tensor, worker, [&](std::string_view element) {
      hash.add(bytes_of(encoded<std::uint64_t>(element.size())));
      hash.add(bytes_of(element));
    });
  } else {
    for_each_block(tensor, worker, [&](Bytes block) { hash.add(block); });
  }
  return tensor.dtype() == DType::variant ? "" : hash.hex();
}

}  // namespace

std::vector<std::string> sha256(const std::vector<Tensor>& tensors, const JobOptions& job) {
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  std::vector<std::string> digests(tensors.size());
  Engine engine(job, bytes);
  for (const Tensor& tensor : tensors) expect_reads(tensor.impl(), engine);
  engine.run(tensors.size(), [&](std::size_t i, Worker& worker) {
    digests[i] = digest_of(tensors[i].impl(), worker);
  });
  engine.verify();
  return digests;
}

}  // namespace tensorgraft
