#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/pieces.h"

// Tensor parallelism whose files do not record the axes, so that the names must tell.

namespace tensorgraft::torch {

/// A tensor, as each rank has it.
struct RankedTensor {
  std::string name;
  std::vector<Tensor> parts;
};

/// Throws data_loss unless all ranks have the same names.
std::vector<RankedTensor> by_name(std::span<const std::vector<Entry>> ranks);

/// Adds a tensor that is not known to be cut. Throws unimplemented if its ranks differ, unless it
/// is a norm's, whose copies may drift apart.
void add_replicated(const RankedTensor& tensor, Pieces& pieces);

}  // namespace tensorgraft::torch
