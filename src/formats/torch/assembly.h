#pragma once

#include <span>

#include "formats/torch/builder.h"

namespace tensorgraft::torch {

/// The output's object tree: the input's, with `entries` in it; or, without extras, a state dict.
pickle::Value assemble(std::span<const Entry> entries, const TorchExtras* extras, Builder& builder);

}  // namespace tensorgraft::torch
