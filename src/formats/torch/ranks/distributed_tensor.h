#pragma once

#include <optional>
#include <vector>

#include "codec/pickle.h"
#include "tensorgraft/shape.h"

namespace tensorgraft::torch {

/// A DTensor or a ShardedTensor, as one rank pickles it.
class DistributedTensor {
 public:
  /// Empty for any other value.
  static std::optional<DistributedTensor> of(pickle::Value value);

  /// The shape of the whole tensor.
  Shape shape() const;

  struct Shard {
    Box box;
    pickle::Value tensor;
  };
  /// What this rank holds. Throws unimplemented for a placement that is no plain piece.
  std::vector<Shard> shards() const;

  /// The fewest ranks that its run can have had.
  std::int64_t ranks() const;

 private:
  explicit DistributedTensor(pickle::Value call) : call_(call) {}
  bool is_dtensor() const;

  /// The function, the class, the arguments and the state that it is rebuilt from.
  pickle::Value call_;
};

}  // namespace tensorgraft::torch
