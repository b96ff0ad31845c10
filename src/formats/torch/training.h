#pragma once

#include <string>
#include <vector>

#include "formats/torch/builder.h"
#include "formats/torch/extras.h"

namespace tensorgraft::torch {

/// A TrainingItem where it lies in the pickle.
struct TrainingValue {
  /// From the root, through dicts.
  std::vector<std::string> keys;
  TrainingItem::Kind kind;
  pickle::Value value;

  std::string name() const;
};

/// Whether an item of a dict is a counter, a scheduler, a scaler or a random state.
bool is_training_state(std::string_view key, pickle::Value value);
/// Whether a dict under this key holds counters, and no optimizer.
bool keeps_counters(std::string_view key);

/// Optimizers and schedulers are known by what they hold, and counters by their keys. Settings,
/// such as `config` and `max_steps`, are no training state.
std::vector<TrainingValue> training_values_in(const ObjectTree& tree);

/// Makes the builder write each optimizer's lists of parameters as edits have left them.
void relist_parameters(const TorchExtras& extras, Builder& builder);

}  // namespace tensorgraft::torch
