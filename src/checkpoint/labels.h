#pragma once

#include <unordered_map>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

/// The label without serial numbers, which are only positions. Empty unless a person chose some
/// part of it: `dense_1/kernel` tells nothing.
std::string chosen_label(const Entry& entry);

/// Whether people named both weights, and named them differently.
bool have_other_labels(const Entry& a, const Entry& b);

/// Entries of a target, each with its entry of the source, or with null when it has none.
using Counterparts = std::unordered_map<const Entry*, const Entry*>;

/// Keras names a weight by a position, which shifts when layers are reordered, added or frozen, and
/// when the optimizer is built. This pairs such weights by their labels where those tell them
/// apart, then by the order in which unnamed layers were made, and last by their places.
///
/// If neither side has such weights, it pairs only those that a live Keras model numbers otherwise
/// than its twin. A target that is left out may go by its name.
Counterparts pair_by_labels(const Checkpoint& source, const Checkpoint& target);

}  // namespace tensorgraft
