#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/training.h"
#include "tensorgraft/graft.h"

// A torch optimizer in memory as part of a graft's target. It is resumed as one in a file is.

namespace tensorgraft {

struct LiveOptimizer {
  struct Parameter {
    std::size_t group;
    /// Its name in the model.
    std::string weight;
    /// The tensors of the state that it has now, by their keys.
    std::map<std::string, Tensor> slots;
  };

  /// What the source calls it, which matters only if that has several.
  std::string name;
  std::vector<OptimizerState::Group> groups;
  std::vector<Parameter> parameters;
};

/// What a graft hands to one LiveOptimizer.
struct LiveHandover {
  struct Parameter {
    /// The source's node that has the rest of its state. Empty when it keeps its own.
    std::optional<std::string> from;
    /// By the key of each slot: its name in the graft's result.
    std::map<std::string, std::string> slots;
  };

  /// The node of the source's optimizer.
  std::string from;
  /// For each group: the source's group whose hyperparameters it takes.
  std::vector<std::size_t> groups;
  std::vector<Parameter> parameters;
};

Checkpoint with_live_optimizers(const Checkpoint& model, std::vector<LiveOptimizer> optimizers);
bool has_live_optimizers(const Checkpoint& target);

/// A live model's names start at the model, and a training checkpoint has that under a key. If the
/// target has live optimizers, this adds the edit that takes the key off, unless the options do.
GraftOptions rooted_for_live_target(const Checkpoint& source, const Checkpoint& target,
                                    GraftOptions options);

/// One for each of the target's optimizers, from the result of a graft with `resume`.
std::vector<LiveHandover> live_handovers(const Checkpoint& source, const Checkpoint& result);

}  // namespace tensorgraft
