#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch/tree.h"

// torch's optimizers know their parameters by position, and the model knows them by name.

namespace tensorgraft::torch {

/// An optimizer's state dict. It points into its tree.
class Optimizer {
 public:
  struct Parameter {
    /// Its key in `state`: a number, or a name.
    pickle::Value id;
    std::size_t group;
    /// As `param_names` has it, if at all.
    std::optional<std::string> name{};
    /// A dict; empty before the parameter's first step.
    std::optional<pickle::Value> state{};
    /// That dict's name in the file.
    std::string state_name{};
    /// The tensor's name in the file, once linked. Empty when that is uncertain.
    std::string weight{};
  };

  /// For each weight by name: its group, or none when the optimizer leaves it alone.
  using Membership = std::unordered_map<std::string, std::optional<std::size_t>>;

  /// Throws unimplemented for anything but what `torch.optim.Optimizer.state_dict()` returns.
  Optimizer(const ObjectTree& tree, std::string name, pickle::Value value);

  const std::string& name() const { return name_; }
  const std::vector<pickle::Value>& groups() const { return groups_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  bool has_state() const;

  // The ways to find each parameter's weight, surest first. The last two take each group to list
  // its parameters in the model's order, and throw invalid_argument unless just one link fits.

  /// False unless the optimizer has names, and they are those of one model in the file.
  bool link_by_names();
  /// By the shapes of the state.
  void link_by_shapes();
  /// For one without state: by the number of parameters, and the groups that they were in before.
  void link_like(const Membership& before);

  /// Of the weights that the link is certain about.
  Membership membership() const;

 private:
  using Weights = std::vector<const Place*>;

  std::optional<Shape> shape_of(const Parameter& parameter) const;
  std::optional<Weights> fit(const Weights& weights) const;
  std::vector<Weights> groups_like(const Weights& weights, const Membership& before) const;
  void link_to(const Weights& weights);
  Error uncertain(const std::string& why) const;

  const ObjectTree& tree_;
  std::string name_;
  std::vector<pickle::Value> groups_;
  std::vector<Parameter> parameters_;
  /// The tensors of its state, by the identity of their values.
  std::unordered_map<const void*, const Place*> tensors_;
};

}  // namespace tensorgraft::torch
