#include "output/update_loss.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "checkpoint/lineage.h"
#include "engine/engine.h"

namespace tensorgraft {
namespace {

constexpr std::size_t most_sampled_weights = 32;
constexpr std::int64_t sampled_elements = 16 << 10;

std::vector<double> sample_of(const Expression& values, Worker& worker) {
  const Tensor tensor = evaluate(values, DType::float64);
  const BlockGrid grid(tensor.shape(), sampled_elements);
  const Box box = grid.block(grid.count() / 2);
  std::vector<double> sample(element_count(box.size));
  read_dense(tensor.impl(), box, reinterpret_cast<std::byte*>(sample.data()), worker);
  return sample;
}

}  // namespace

std::optional<double> lost_share_of_updates(const Checkpoint& checkpoint, const JobOptions& job) {
  std::vector<std::pair<const Tensor*, const Lineage::Merge*>> weights;
  for (const Entry& entry : checkpoint.entries()) {
    if (merge_of(entry) != nullptr && entry.tensor.has_values() && entry.tensor.elements() > 0)
      weights.emplace_back(&entry.tensor, merge_of(entry));
  }
  if (weights.empty()) return std::nullopt;
  JobOptions quiet = job;
  quiet.on_progress = nullptr;
  Engine engine(quiet, 0);
  Worker& worker = engine.worker();
  // The write reports overflows, so sampling must not throw for them.
  worker.audits_overflows = true;
  double errors = 0;
  double updates = 0;
  const std::size_t count = std::min(weights.size(), most_sampled_weights);
  for (std::size_t i = 0; i < count; ++i) {
    const auto [rounded, merge] = weights[i * weights.size() / count];
    const std::vector<double> before = sample_of(merge->base, worker);
    const std::vector<double> exact = sample_of(as_tensor(merge->exact), worker);
    const std::vector<double> after = sample_of(*rounded, worker);
    for (std::size_t k = 0; k < exact.size(); ++k) {
      if (!std::isfinite(after[k])) continue;
      errors += (after[k] - exact[k]) * (after[k] - exact[k]);
      updates += (exact[k] - before[k]) * (exact[k] - before[k]);
    }
  }
  return updates > 0 ? std::optional(std::sqrt(errors / updates)) : std::nullopt;
}

}  // namespace tensorgraft
