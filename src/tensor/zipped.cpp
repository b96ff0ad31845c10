#include <algorithm>

#include "engine/engine.h"
#include "tensor/kinds.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

class ZippedTensor final : public TensorImpl {
 public:
  ZippedTensor(std::vector<Tensor> sources, DType dtype, ZipFunction function)
      : TensorImpl(dtype, sources.front().shape()),
        sources_(std::move(sources)),
        function_(std::move(function)) {}

  bool has_values() const override { return std::ranges::all_of(sources_, &Tensor::has_values); }

  Access access() const override {
    return {.in_order = std::ranges::any_of(
                sources_, [](const Tensor& source) { return source.impl().access().in_order; })};
  }

  void for_each_extent(const ExtentVisitor& visit) const override {
    for (const Tensor& source : sources_) source.impl().for_each_extent(visit);
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    std::int64_t bytes_per_cell = cell_bytes();
    for (const Tensor& source : sources_) bytes_per_cell += source.impl().cell_bytes();
    const Worker::Scratch memory(worker);
    const BlockGrid grid(box.size, std::ssize(memory) / bytes_per_cell);
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      const std::int64_t count = element_count(block.size);
      std::vector<const std::byte*> inputs;
      std::byte* next = memory.data();
      for (const Tensor& source : sources_) {
        read_dense(source.impl(), shifted_by(block, box.start), next, worker);
        inputs.push_back(next);
        next += count * source.impl().cell_bytes();
      }
      function_(inputs, next, count);
      copy_block(next, block, out, cell_bytes());
    }
  }

 private:
  std::vector<Tensor> sources_;
  ZipFunction function_;
};

}  // namespace

Tensor zip_cells(std::vector<Tensor> sources, DType dtype, ZipFunction function) {
  return make_tensor<ZippedTensor>(std::move(sources), dtype, std::move(function));
}

Tensor where(const Tensor& mask, const Tensor& set, const Tensor& clear) {
  const std::size_t width = set.impl().cell_bytes();
  return zip_cells(
      {mask, set, clear}, set.dtype(),
      [width](std::span<const std::byte* const> in, std::byte* out, std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
          const std::byte* chosen = in[0][i] != std::byte() ? in[1] : in[2];
          std::copy_n(chosen + (i * width), width, out + (i * width));
        }
      });
}

}  // namespace tensorgraft
