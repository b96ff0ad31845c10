#pragma once

#include "graft/name_map.h"

namespace tensorgraft {

/// Once its optimizer is built, Keras stores a weight by its position in the optimizer's
/// `_trainable_variables`. So one weight has another name in a fresh model, and one name means
/// another weight when a layer is frozen. This pairs such weights by their place in the model, as
/// the two object graphs give it.
///
/// Holds only the targets for which the name misleads; null when nothing takes its place.
ResolvedMap pair_keras_weights(const Checkpoint& source, const Checkpoint& target);

}  // namespace tensorgraft
