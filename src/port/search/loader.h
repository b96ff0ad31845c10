#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "match/layout/link.h"
#include "port/trace/trace.h"

namespace tensorgraft::porting {

/// Gives a live model the tensors that links make, unless it holds those already.
class Loader {
 public:
  explicit Loader(Runner& port) : port_(port) {}

  /// The original of a link that copies another target must have been loaded.
  void load(std::span<const matching::Link> links);
  /// Gives the weight the values that it had at first.
  void reset(const matching::Weight& target);

 private:
  struct Held {
    matching::Link link;
    Tensor tensor;
  };

  Runner& port_;
  std::unordered_map<const matching::Weight*, Held> held_;
};

bool are_equal(const matching::Link& a, const matching::Link& b);

}  // namespace tensorgraft::porting
