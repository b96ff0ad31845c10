#pragma once

#include <string>
#include <vector>

#include "formats/torch/builder.h"
#include "tensor/segments.h"

// What the writers of torch files and of distributed checkpoints share.

namespace tensorgraft::torch {

struct Pickled {
  std::string pickle;
  /// In the order of their keys in the pickle.
  std::vector<Builder::NewStorage> storages{};
};

/// What torch.save would be given: the object tree of a torch file after its edits, or else a flat
/// state dict.
pickle::Value object_tree_of(const Checkpoint& checkpoint, Builder& builder);

/// Appends what torch.save writes. `record` is empty, or from record_of().
void add_archive(Segments& out, Pickled contents, std::string record = {});

}  // namespace tensorgraft::torch
