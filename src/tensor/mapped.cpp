#include <algorithm>

#include "engine/engine.h"
#include "tensor/kinds.h"
#include "tensor/window_copy.h"

namespace tensorgraft {
namespace {

class MappedTensor final : public DerivedTensor {
 public:
  MappedTensor(const Tensor& source, DType dtype, CellFunction function)
      : DerivedTensor(dtype, source), function_(std::move(function)) {}

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::int64_t widest = std::max(cell_bytes(), source().cell_bytes());
    const Worker::Scratch in(worker, access());
    const BlockGrid grid(box.size, std::ssize(in) / widest);
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      read_dense(source(), shifted_by(block, box.start), in.data(), worker);
      convert_block(block, out, cell_bytes(), worker,
                    [&](std::int64_t first, std::int64_t count, std::byte* to) {
                      function_(in.data() + (first * source().cell_bytes()), to, count, worker);
                    });
    }
  }

 private:
  CellFunction function_;
};

}  // namespace

Tensor map_cells(const Tensor& source, DType dtype, CellFunction function) {
  return make_tensor<MappedTensor>(source, dtype, std::move(function));
}

}  // namespace tensorgraft
