#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensorgraft/checkpoint.h"

// How JAX programs lay out a train state. optax keeps each kind of slot as a tree like that of the
// weights, so `opt_state/0/mu/Dense_0/kernel` belongs to `params/Dense_0/kernel`.

namespace tensorgraft::pytree {

/// Marks the step and the optimizer's state, and links slots and moving averages to their weights.
void describe_training(std::span<Entry> entries);

/// Whether an integer of this name counts the steps of training.
bool names_step(std::string_view name);

/// The node under which a train state keeps all of its model, or empty. The entries have been
/// through describe_training(). `has_others` says that the tree has leaves that are no arrays.
std::string node_of_weights(std::span<const Entry> entries, bool has_others);

}  // namespace tensorgraft::pytree
