#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graft/plan.h"

namespace tensorgraft {

/// What a plan does with each weight of the unedited source. An optimizer's state that may be of
/// any weight of its shape is safe to carry only if they are all treated alike.
class Treatments {
 public:
  explicit Treatments(const Plan& plan);

  /// Whether an edit has dropped the weight, or moved its values about.
  bool is_rearranged(const Entry& weight) const;
  /// The names of the weights in each group of one shape whose treatments differ.
  std::vector<std::string> unlike_their_shapes(std::span<const Entry* const> weights) const;

 private:
  /// A text that is equal for two weights that are treated alike.
  std::string of(const Entry& weight) const;

  /// By the origin of their source.
  std::unordered_map<std::string_view, const Decision*> decisions_;
  std::unordered_map<std::string_view, const Entry*> edited_;
};

}  // namespace tensorgraft
