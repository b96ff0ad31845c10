#pragma once

#include <span>

#include "formats/torch/builder.h"

namespace tensorgraft::torch {

/// assemble(), with the extras' resumed state in the place of the file's own training state.
pickle::Value assemble_resumed(std::span<const Entry> entries, const TorchExtras& extras,
                               Builder& builder);

}  // namespace tensorgraft::torch
