#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/torch/dcp/values.h"
#include "formats/torch/optimizer.h"

// Optimizers in a distributed checkpoint, which know their parameters by name: the state of
// `model.KEY` is `OPTIMIZER.state.KEY.SLOT`.

namespace tensorgraft::torch {

/// The name `[OPTIMIZER.]param_groups.GROUP.KEY`. In a flattened optimizer, as torchtitan's, each
/// parameter has its own copy of its group's settings, and GROUP is the parameter's name.
struct GroupSetting {
  static std::optional<GroupSetting> parse(std::string_view name);

  bool lists_parameters() const { return is_parameter_list(key); }

  /// Up to and with `param_groups`.
  std::string_view groups;
  std::string_view group;
  std::string_view key;
};

/// Whether some optimizer has its lists of parameters, as that of a torch file has.
bool lists_parameters(const DistributedExtras& extras);

/// Tells each slot its weight, if just one model has all the weights that its optimizer names.
void link_slots(std::span<Entry> entries, const DistributedExtras& extras);

/// Adds a concern if edits have renamed trained weights. An optimizer's groups list the parameters
/// by name, in values that no edit changes.
void check_renamed_weights(const Checkpoint& checkpoint, std::vector<Concern>& concerns);

}  // namespace tensorgraft::torch
