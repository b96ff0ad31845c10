#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "checkpoint/training.h"
#include "tensorgraft/error.h"

namespace tensorgraft {

/// Which weight each parameter of an optimizer is. The optimizer knows its parameters by position,
/// and the model knows them by name.
class OptimizerLink {
 public:
  /// For each weight by name: its group, or none when the optimizer leaves it alone.
  using Membership = std::unordered_map<std::string, std::optional<std::size_t>>;

  /// The arguments must outlive it.
  OptimizerLink(const Checkpoint& checkpoint, const std::vector<StateDict>& models,
                const OptimizerState& optimizer)
      : checkpoint_(checkpoint),
        models_(models),
        optimizer_(optimizer),
        weights_(optimizer.parameters.size()) {}

  const OptimizerState& optimizer() const { return optimizer_; }
  /// Null until it is linked, and where the link is uncertain.
  const Entry* weight_of(std::size_t parameter) const { return weights_[parameter]; }
  bool has_state() const;

  // The ways to find each parameter's weight, surest first. The last two take each group to list
  // its parameters in the model's order, and throw invalid_argument unless just one link fits.

  /// False unless the optimizer has names, and they are those of one model in the file.
  bool link_by_names();
  /// By the shapes of the state.
  void link_by_shapes();
  /// For an optimizer without state: by the number of parameters, and the groups that they were in
  /// before.
  void link_like(const Membership& before);

  /// Gives a weight of this checkpoint for one of another, or null.
  using Counterpart = std::function<const Entry*(const Entry&)>;
  /// For an optimizer without names whose `successor` is linked, and was made by the same code. Its
  /// groups need not be in the model's order then, and shapes need not tell which weights are
  /// frozen.
  void link_as_predecessor(const OptimizerLink& successor, const Counterpart& counterpart);

  /// Leaves out the weights that the link is uncertain about.
  Membership membership() const;

 private:
  using Weights = std::vector<const Entry*>;

  std::vector<Weights> groups() const;
  std::optional<Weights> fit(const Weights& weights) const;
  std::vector<Weights> groups_like(const Weights& weights, const Membership& before) const;
  Error uncertain(const std::string& why) const;

  const Checkpoint& checkpoint_;
  const std::vector<StateDict>& models_;
  const OptimizerState& optimizer_;
  Weights weights_;
};

/// The parameters of all optimizers whose weights the file shows.
std::vector<LinkedParameter> link_parameters(const Checkpoint& checkpoint,
                                             const TrainingState& training);

/// Whether the checkpoint is an optimizer without its model, whose state is keyed by the names of
/// the weights. The same name then means the same slot.
bool is_named_state_alone(const Checkpoint& checkpoint);

/// False for buffers, and for the weights of a copy such as a moving average.
bool may_be_trained(const Entry& entry);

}  // namespace tensorgraft
