#pragma once

#include <vector>

#include "match/model/form.h"
#include "port/trace/sites.h"

namespace tensorgraft::porting {

/// The recipes between two layers that embed patches of an image, of which at least one takes them
/// flattened, with the channels first or last.
std::vector<matching::Recipe> recipes_for_patches(const Site& source, const Site& target);

}  // namespace tensorgraft::porting
