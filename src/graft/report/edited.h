#pragma once

#include <string>
#include <vector>

#include "graft/plan.h"

namespace tensorgraft {

/// A tensor of the source that edits have renamed, changed or made.
struct EditedTensor {
  /// After the edits.
  std::string name;
  /// The stored tensors that its values come from.
  std::vector<std::string> origins;
  /// For people, such as "edited from float32 [4, 8]". Empty when only the name has changed.
  std::string change;
};

/// In the order of the edited source.
std::vector<EditedTensor> edited_tensors(const Plan& plan);

}  // namespace tensorgraft
