#pragma once

#include <span>

#include "match/model/model.h"

namespace tensorgraft::matching {

/// Whether it looks rows up, and so has them first in every framework.
bool is_table(const Layer& layer);

/// What the framework that its name suggests would do.
Orientation habit_of(const Layer& layer);

/// Layers of one stack whose weights are spelled alike are stored alike.
using Stack = std::pair<std::string_view, std::string_view>;
Stack stack_of(const Layer& layer);

/// Works out which way round each layer of a model stores its weight: from its own shapes, else
/// from those of the layers like it, else from the habits of its framework.
void orient(std::span<Layer* const> layers);

}  // namespace tensorgraft::matching
