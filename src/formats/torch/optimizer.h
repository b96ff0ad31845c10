#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "formats/torch/tree.h"

namespace tensorgraft::torch {

/// Whether a key of a parameter group lists its parameters. Any other is a hyperparameter.
inline bool is_parameter_list(std::string_view key) {
  return key == "params" || key == "param_names";
}

/// An optimizer's state dict. It points into its tree.
struct OptimizerDict {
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
  };

  std::string name;
  std::vector<pickle::Value> groups{};
  std::vector<Parameter> parameters{};
};

/// `value` is one state dict or a list of them. Throws unimplemented for anything but what
/// `torch.optim.Optimizer.state_dict()` returns.
std::vector<OptimizerDict> read_optimizers(const ObjectTree& tree, const std::string& name,
                                           pickle::Value value);

}  // namespace tensorgraft::torch
