#include "port/perturbation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "match/values/samples.h"
#include "tensor/expression/expression.h"
#include "tensor/kinds.h"

namespace tensorgraft::porting {
namespace {

double spread_of(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::reduce(values.begin(), values.end()) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / count);
}

/// About how many inputs each output has, whichever way round a matrix or a filter is stored.
double fan_in_of(const Tensor& tensor) {
  const auto [less, more] = std::minmax(tensor.shape().front(), tensor.shape().back());
  return static_cast<double>(tensor.shape().size() == 2 ? tensor.elements() / less
                                                        : tensor.elements() / more);
}

}  // namespace

std::vector<Entry> perturbation_of(const Checkpoint& weights,
                                   std::span<const std::string> parameters) {
  std::vector<Entry> changed;
  std::set<std::uint32_t> ties;
  for (const std::string& name : parameters) {
    const Entry* entry = weights.find(name);
    if (entry == nullptr || !is_floating(entry->tensor.dtype()) || entry->tensor.elements() == 0 ||
        (entry->tie != 0 && !ties.insert(entry->tie).second))
      continue;
    const Tensor& tensor = entry->tensor;
    const std::vector<double> sample = matching::sample_of(tensor, 8);
    const double spread = spread_of(sample);
    const bool is_matrix = matching::long_axes(tensor.shape()) > 1;
    const double bound = is_matrix ? std::sqrt(3 / fan_in_of(tensor)) : 0.25;
    if (spread >= bound * (is_matrix ? 0.15 : 0.04)) continue;
    // Copies of one tensor stay equal, since the port may tie them.
    const std::uint64_t seed =
        spread > 0 ? std::hash<double>()(spread) : std::hash<std::string>()(name);
    // A vector only grows, since it may be a variance.
    const Expression values = Expression(tensor) + (is_matrix ? 0 : bound) +
                              noise(DType::float32, tensor.shape(), bound, seed);
    changed.push_back({name, evaluate(values, tensor.dtype())});
  }
  return changed;
}

Checkpoint perturbed(const Checkpoint& weights, std::span<const Entry> perturbation) {
  std::vector<Entry> entries(weights.all_entries().begin(), weights.all_entries().end());
  for (const Entry& change : perturbation) {
    const Entry& own = weights.at(change.name);
    entries[&own - weights.all_entries().data()].tensor = change.tensor;
    for (const Entry* tied : weights.tied_to(own))
      entries[tied - weights.all_entries().data()].tensor = change.tensor;
  }
  return Checkpoint(std::move(entries), weights.traits());
}

}  // namespace tensorgraft::porting
