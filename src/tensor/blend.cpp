#include "tensor/blend.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/engine.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/numbers.h"
#include "tensor/impl.h"

namespace tensorgraft {
namespace {

template <typename Sum>
class BlendTensor final : public TensorImpl {
 public:
  BlendTensor(std::vector<Tensor> sources, std::vector<double> weights)
      : TensorImpl(sources.back().dtype(), sources.back().shape()),
        sources_(std::move(sources)),
        weights_(std::move(weights)) {}

  bool has_values() const override { return true; }

  void for_each_extent(const ExtentVisitor& visit) const override {
    for (const Tensor& source : sources_) source.impl().for_each_extent(visit);
  }

  Access access() const override {
    return {.in_order = std::ranges::any_of(
                sources_, [](const Tensor& source) { return source.impl().access().in_order; })};
  }

  void read(const Box& box, const Window& out, Worker& worker) const override {
    const std::size_t parts = is_complex(dtype()) ? 2 : 1;
    const Worker::Scratch sum_memory(worker);
    const Worker::Scratch values(worker);
    const BlockGrid grid(box.size, static_cast<std::int64_t>(values.size() / sizeof(Sum) / parts));
    for (std::int64_t i = 0; i < grid.count(); ++i) {
      const Box block = grid.block(i);
      const std::span sums(reinterpret_cast<Sum*>(sum_memory.data()),
                           element_count(block.size) * parts);
      // -0.0 is the identity of addition: starting from 0.0 would turn a sum of -0.0 into 0.0.
      std::ranges::fill(sums, -0.0);
      for (std::size_t source = 0; source < sources_.size(); ++source) {
        read_dense(sources_[source].impl(), shifted_by(block, box.start), values.data(), worker);
        add(part_of(sources_[source].dtype()), values.data(), weights_[source], sums);
      }
      const Sum total = std::accumulate(weights_.begin(), weights_.end(), Sum());
      for (std::size_t at = 0; at < sums.size(); ++at) {
        store(values.data() + (at * sizeof(double)), static_cast<double>(sums[at] / total));
      }
      worker.overflows += cast_floats(DType::float64, values.data(), part_of(dtype()),
                                      sum_memory.data(), sums.size());
      copy_strided(sum_memory.data(), out.at(block.start).data,
                   copy_axes(block.size, dense_strides(block.size, cell_bytes()), out.strides),
                   cell_bytes());
    }
  }

 private:
  static void add(DType dtype, const std::byte* values, double weight, std::span<Sum> sums) {
    const std::size_t width = info(dtype).cell_bytes;
    std::array<Sum, batch_elements> batch;
    for (std::size_t start = 0; start < sums.size(); start += batch.size()) {
      const std::size_t count = std::min(batch.size(), sums.size() - start);
      widen(dtype, {values + (start * width), count * width}, batch.data());
      for (std::size_t i = 0; i < count; ++i) sums[start + i] += weight * batch[i];
    }
  }

  std::vector<Tensor> sources_;
  std::vector<double> weights_;
};

}  // namespace

Tensor blend(std::vector<Tensor> sources, std::vector<double> weights) {
  const bool has_doubles = std::ranges::any_of(
      sources, [](const Tensor& source) { return part_of(source.dtype()) == DType::float64; });
  if (has_doubles) {
    return make_tensor<BlendTensor<long double>>(std::move(sources), std::move(weights));
  }
  return make_tensor<BlendTensor<double>>(std::move(sources), std::move(weights));
}

}  // namespace tensorgraft
