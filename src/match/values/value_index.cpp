#include "match/values/value_index.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/lookup.h"
#include "tensor/impl.h"

namespace tensorgraft::matching {
namespace {

/// More tensors than this that start and end alike are all zeros, or copies of one another.
constexpr std::size_t most_lookalikes = 24;
constexpr std::ptrdiff_t most_visited = 256;

}  // namespace

ValueIndex::ValueIndex(const Model& model, bool only_free, const JobOptions& job) {
  for (Layer* layer : model.layers()) {
    for (Weight& weight : layer->weights) {
      if (weight.entry == nullptr || layer->is_buffer() || (only_free && !weight.is_free()))
        continue;
      const Tensor& tensor = weight.entry->tensor;
      if (tensor.has_values() && is_floating(tensor.dtype()) && tensor.elements() > 1)
        weights_.push_back(&weight);
    }
  }
  const std::vector<Ends> ends = ends_of(weights_, job);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    ends_[weights_[i]] = ends[i];
    dtypes_.insert(weights_[i]->dtype());
    if (std::isfinite(ends[i].first) && !repeats_a_tie(model.checkpoint(), *weights_[i]->entry))
      by_first_.emplace_back(ends[i].first, weights_[i]);
  }
  std::ranges::stable_sort(by_first_, {}, &Start::first);
}

std::vector<Weight*> ValueIndex::starting_with(double value, DType dtype,
                                               const WeightFilter& fits) const {
  double reach = 0;
  for (const DType own : dtypes_) reach = std::max(reach, Tolerance(dtype, own).reach(value));
  const auto first = std::ranges::lower_bound(by_first_, value - reach, {}, &Start::first);
  const auto last = std::ranges::upper_bound(by_first_, value + reach, {}, &Start::first);
  if (last - first > most_visited) return {};
  std::vector<Weight*> found;
  for (auto at = first; at < last; ++at) {
    if (Tolerance(dtype, at->second->dtype()).allows(value, at->first) && fits(*at->second))
      found.push_back(at->second);
    if (found.size() > most_lookalikes) return {};
  }
  return found;
}

}  // namespace tensorgraft::matching
