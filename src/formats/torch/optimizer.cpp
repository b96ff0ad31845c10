#include "formats/torch/optimizer.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;

OptimizerDict read_optimizer(const ObjectTree& tree, const std::string& name, Value value) {
  const auto require = [&](bool holds) {
    if (holds) return;
    throw unimplemented(
        "--resume cannot read {}. It takes the state_dict() of an optimizer that keeps its state "
        "parameter by parameter",
        in_quotes(name))
        .in_file(tree.archive.file);
  };
  const Value groups = value.find("param_groups").value_or(Value());
  const Value state = value.find("state").value_or(Value());
  require(groups.is_sequence() && state.has_items());
  const Value states = state.mapping().value_or(state);
  std::unordered_map<std::string, Value> by_key;
  for (std::size_t i = 1; states.is(Type::dict) && i < states.items().size(); i += 2)
    by_key.emplace(key_text(states, i), states[i]);

  OptimizerDict optimizer{name};
  for (const Value group : groups.items()) {
    const Value ids = group.find("params").value_or(Value());
    const Value names = group.find("param_names").value_or(ids);
    require(group.is(Type::dict) && ids.is_sequence() && names.is_sequence() &&
            names.items().size() == ids.items().size());
    for (std::size_t i = 0; i < ids.items().size(); ++i) {
      require(ids[i].is_string() || ids[i].is(Type::integer));
      auto& parameter = optimizer.parameters.emplace_back(
          OptimizerDict::Parameter{ids[i], optimizer.groups.size()});
      if (names[i].is_string()) parameter.name = names[i].text();
      parameter.state_name = formatted("{}.state.{}", name, id_text(ids[i]));
      const auto own = by_key.find(id_text(ids[i]));
      if (own == by_key.end()) continue;
      require(own->second.is(Type::dict));
      // L-BFGS has lists that span all parameters.
      require(std::ranges::none_of(own->second.items(), [](Value item) {
        return item.is_sequence() || item.is(Type::dict);
      }));
      if (!own->second.items().empty()) parameter.state = own->second;
    }
    optimizer.groups.push_back(group);
  }
  return optimizer;
}

}  // namespace

std::vector<OptimizerDict> read_optimizers(const ObjectTree& tree, const std::string& name,
                                           Value value) {
  if (!value.is_sequence()) return {read_optimizer(tree, name, value)};
  std::vector<OptimizerDict> optimizers;
  for (std::size_t i = 0; i < value.items().size(); ++i)
    optimizers.push_back(read_optimizer(tree, formatted("{}.{}", name, i), value[i]));
  return optimizers;
}

}  // namespace tensorgraft::torch
