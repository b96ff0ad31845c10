#pragma once

#include <vector>

#include "match/model/model.h"

namespace tensorgraft::porting {

/// The layers that differ from `weight`'s only in one number of their names, in its order, if there
/// are just `count` of them, as in a list of experts. Otherwise it is empty.
std::vector<matching::Layer*> list_around(const matching::Model& model,
                                          const matching::Weight& weight, std::int64_t count);

}  // namespace tensorgraft::porting
