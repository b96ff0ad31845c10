#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch/builder.h"

// How far a training run has come: its optimizers, schedulers and counters.

namespace tensorgraft::torch {

struct ProgressItem {
  enum class Kind : std::uint8_t { optimizer, scheduler, other };

  /// From the root, through dicts.
  std::vector<std::string> keys;
  Kind kind;
  pickle::Value value;

  std::string name() const;
};

/// Optimizers and schedulers are known by what they hold, and counters by their keys. Settings,
/// such as `config` and `max_steps`, are no progress.
std::vector<ProgressItem> progress_in(const ObjectTree& tree);

/// One file's progress, laid out for another.
struct Progress {
  /// The values refer to its document, and to this one.
  std::shared_ptr<const Extras> source;
  pickle::Document document;
  std::vector<ProgressItem> items;
  /// By the origin of each entry that belongs in an item: the value that stands for it there.
  std::unordered_map<std::string, pickle::Value> slots;
};

/// assemble(), with the items of the extras' progress in their places.
pickle::Value assemble_with_progress(std::span<const Entry> entries, const TorchExtras& extras,
                                     Builder& builder);

}  // namespace tensorgraft::torch
