#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/torch/dcp/values.h"

// Optimizers in a distributed checkpoint, which know their parameters by name: the state of
// `model.KEY` is `OPTIMIZER.state.KEY.SLOT`.

namespace tensorgraft::torch {

/// The name `[OPTIMIZER.]param_groups.GROUP.KEY`. In a flattened optimizer, as torchtitan's, each
/// parameter has its own copy of its group's settings, and GROUP is the parameter's name.
struct GroupSetting {
  static std::optional<GroupSetting> parse(std::string_view name);

  bool lists_parameters() const { return key == "params" || key == "param_names"; }

  /// Up to and with `param_groups`.
  std::string_view groups;
  std::string_view group;
  std::string_view key;
};

/// Whether some optimizer has its lists of parameters, as that of a torch file has.
bool lists_parameters(const DistributedExtras& extras);

/// Tells each slot its weight, if just one model has all the weights that its optimizer names.
void link_slots(std::span<Entry> entries, const DistributedExtras& extras);

/// An optimizer also has its parameters' names within values that no edit changes.
void doubt_renamed_weights(const Checkpoint& checkpoint, std::vector<Concern>& concerns);

}  // namespace tensorgraft::torch
