#pragma once

#include <string>
#include <vector>

#include "formats/torch/dcp/values.h"
#include "formats/torch/packing.h"
#include "formats/writer.h"

namespace tensorgraft::torch {

/// The object tree of a torch file, taken apart as torch.distributed.checkpoint does.
struct Flattened {
  /// Has only the nesting.
  DistributedExtras nesting;
  /// By name: the values that are no tensors.
  std::vector<std::pair<std::string, Pickled>> values;
};

/// Tells `plan` what cannot be carried. The result refers to the checkpoint.
Flattened flatten(const Checkpoint& checkpoint, const TorchExtras& extras, bool weights_only,
                  WritePlan& plan);

}  // namespace tensorgraft::torch
