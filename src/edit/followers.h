#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorgraft/checkpoint.h"

// Slots and moving averages follow their variable through an edit.

namespace tensorgraft {

/// The name of the variable that an entry is a slot or a moving average of; or empty.
std::string leader_of(const Entry& entry);

/// A follower's name once its variable is renamed. Empty when it is not made from the variable's.
std::optional<std::string> follower_name(std::string_view name, std::string_view leader,
                                         std::string_view new_leader);

}  // namespace tensorgraft
