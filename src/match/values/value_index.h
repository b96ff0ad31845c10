#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "match/values/samples.h"

namespace tensorgraft::matching {

using WeightFilter = std::function<bool(const Weight&)>;

/// The weights of one model that have values to compare, by their first value.
class ValueIndex {
 public:
  /// Reads the first and the last value of each weight, or with `only_free` of each free one.
  ValueIndex(const Model& model, bool only_free, const JobOptions& job);

  const std::vector<Weight*>& weights() const { return weights_; }
  bool has(const Weight* weight) const { return ends_.contains(weight); }
  const Ends& ends(const Weight* weight) const { return ends_.at(weight); }

  /// The weights that start with `value`, which is of `dtype`, and that `fits` accepts. None if
  /// there are many.
  std::vector<Weight*> starting_with(double value, DType dtype, const WeightFilter& fits) const;

 private:
  using Start = std::pair<double, Weight*>;

  std::vector<Weight*> weights_;
  std::unordered_map<const Weight*, Ends> ends_;
  std::unordered_set<DType> dtypes_;
  std::vector<Start> by_first_;
};

}  // namespace tensorgraft::matching
