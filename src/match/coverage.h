#pragma once

#include <cstddef>
#include <vector>

#include "match/link.h"

namespace tensorgraft::matching {

/// Which layers of one side have a counterpart, even a doubtful one.
class Coverage {
 public:
  Coverage(const Model& model, const Links& links, std::vector<Weight*> Link::* side);

  std::size_t covered() const { return covered_; }
  bool reaches(std::size_t percent) const { return 100 * covered_ >= percent * (covered_ + open_); }
  /// Of what was open at `earlier`.
  bool reaches(std::size_t percent, const Coverage& earlier) const {
    return 100 * (covered_ - earlier.covered_) >= percent * earlier.open_;
  }

  /// A token table or a convolution over colours; for a model with neither, such as one that hears,
  /// any convolution. True for a model that has none of these.
  bool covers_input() const;
  /// Whether many matrices have no counterpart though others in their block do.
  bool has_torn_blocks() const;

 private:
  bool has(const Layer* layer) const { return is_covered_[layer->position]; }

  const Model* model_;
  std::vector<bool> is_covered_;
  std::size_t covered_ = 0;
  std::size_t open_ = 0;
};

}  // namespace tensorgraft::matching
