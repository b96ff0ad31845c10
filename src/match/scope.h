#pragma once

#include <string_view>
#include <vector>

#include "match/model.h"

namespace tensorgraft::matching {

/// The layers of a whole model, or of one of its numbered blocks, in the order of the file.
struct Scope {
  std::vector<Layer*> layers;
  /// What the paths start with. Empty for a whole model.
  std::string_view prefix;
  bool keeps_definition_order;

  std::string_view path_of(const Layer& layer) const { return layer.path.substr(prefix.size()); }
};

}  // namespace tensorgraft::matching
