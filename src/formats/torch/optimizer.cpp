#include "formats/torch/optimizer.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;
using Weights = std::vector<const Place*>;

const Tensor& tensor_at(const Place* place) {
  if (!place->tensor) throw internal_error("{} is no tensor", in_quotes(place->name));
  return *place->tensor;
}

/// A state dict does not tell parameters from buffers, but the usual buffers are known.
bool may_be_parameter(const Place* place) {
  constexpr std::array buffers{"running_mean", "running_var", "inv_freq",
                               "masked_bias",  "weight_mask", "bias_mask"};
  const DTypeKind kind = info(tensor_at(place).dtype()).kind;
  return (kind == DTypeKind::floating || kind == DTypeKind::complex) &&
         std::ranges::count(buffers, last_segment(place->name, separator)) == 0;
}

bool is_marked_parameter(const Place* place) {
  const std::optional<RebuildCall> rebuild = RebuildCall::of(place->value);
  return rebuild && rebuild->is_parameter;
}

/// The tensors of one state dict.
struct StateDict {
  std::string_view name;
  Weights tensors;

  /// Those that may be parameters, in order, and tied ones once.
  Weights candidates() const {
    const bool are_marked = std::ranges::any_of(tensors, is_marked_parameter);
    std::unordered_set<const TensorImpl*> seen;
    Weights weights = tensors;
    std::erase_if(weights, [&](const Place* place) {
      return !(are_marked ? is_marked_parameter : may_be_parameter)(place) ||
             !seen.insert(&tensor_at(place).impl()).second;
    });
    return weights;
  }

  /// Where several models fit, the highest is the one that is trained.
  int rank() const {
    const std::string lower = lowercase(name);
    const bool is_copy =
        std::ranges::any_of(std::array{"ema", "avg", "averag", "swa", "best", "teacher", "target"},
                            [&](const char* word) { return contains(lower, word); });
    return is_copy ? 0 : 1;
  }
};

std::vector<StateDict> models_in(const ObjectTree& tree) {
  const std::vector<Place>& places = tree.places;
  std::vector<bool> in_optimizer(places.size());
  std::map<std::size_t, Weights> by_parent;
  for (std::size_t id = 1; id < places.size(); ++id) {
    const Place& place = places[id];
    in_optimizer[id] = in_optimizer[place.parent] || (!place.tensor && is_optimizer(place.value));
    if (place.tensor && !in_optimizer[id]) by_parent[place.parent].push_back(&place);
  }
  std::vector<StateDict> models;
  models.reserve(by_parent.size());
  for (auto& [parent, tensors] : by_parent)
    models.push_back({places[parent].name, std::move(tensors)});
  return models;
}

/// What `fit` gives for the models that it fits, less those that a likelier one outranks.
template <typename Fit>
std::vector<std::pair<std::string, Weights>> fitting(const std::vector<StateDict>& models,
                                                     const Fit& fit) {
  std::vector<std::pair<std::string, Weights>> found;
  int best = 0;
  for (const StateDict& model : models) {
    std::optional<Weights> weights = model.rank() >= best ? fit(model) : std::nullopt;
    if (!weights) continue;
    if (std::exchange(best, model.rank()) < model.rank()) found.clear();
    found.emplace_back(model.name, std::move(*weights));
  }
  return found;
}

std::string key_of(Value id) {
  return id.is_string() ? std::string(id.text()) : std::to_string(id.integer());
}

}  // namespace

Optimizer::Optimizer(const ObjectTree& tree, std::string name, Value value)
    : tree_(tree), name_(std::move(name)) {
  const auto require = [&](bool holds) {
    if (holds) return;
    throw unimplemented(
        "--resume cannot read {}. It takes the state_dict() of an optimizer that keeps its state "
        "parameter by parameter",
        in_quotes(name_))
        .in_file(tree.archive.file);
  };
  const Value groups = value.find("param_groups").value_or(Value());
  const Value state = value.find("state").value_or(Value());
  require(groups.is_sequence() && state.has_items());
  const Value states = state.mapping().value_or(state);
  std::unordered_map<std::string, Value> by_key;
  for (std::size_t i = 1; states.is(Type::dict) && i < states.items().size(); i += 2)
    by_key.emplace(key_text(states, i), states[i]);
  for (const Place& place : tree.places) {
    if (place.tensor && below(place.name, name_, separator))
      tensors_.emplace(place.value.identity(), &place);
  }

  for (const Value group : groups.items()) {
    const Value ids = group.find("params").value_or(Value());
    const Value names = group.find("param_names").value_or(ids);
    require(group.is(Type::dict) && ids.is_sequence() && names.is_sequence() &&
            names.items().size() == ids.items().size());
    for (std::size_t i = 0; i < ids.items().size(); ++i) {
      require(ids[i].is_string() || ids[i].is(Type::integer));
      Parameter& parameter = parameters_.emplace_back(Parameter{ids[i], groups_.size()});
      if (names[i].is_string()) parameter.name = names[i].text();
      parameter.state_name = formatted("{}.state.{}", name_, key_of(ids[i]));
      const auto own = by_key.find(key_of(ids[i]));
      if (own == by_key.end()) continue;
      require(own->second.is(Type::dict));
      // L-BFGS has lists that span all parameters.
      require(std::ranges::none_of(own->second.items(), [](Value item) {
        return item.is_sequence() || item.is(Type::dict);
      }));
      if (!own->second.items().empty()) parameter.state = own->second;
    }
    groups_.push_back(group);
  }
}

bool Optimizer::has_state() const {
  return std::ranges::any_of(parameters_,
                             [&](const Parameter& p) { return shape_of(p).has_value(); });
}

/// That of its largest slot. Empty when it has only scalars.
std::optional<Shape> Optimizer::shape_of(const Parameter& parameter) const {
  std::optional<Shape> shape;
  for (const Value item : parameter.state ? parameter.state->items() : std::span<Value>()) {
    const auto slot = tensors_.find(item.identity());
    if (slot == tensors_.end()) continue;
    const Shape& own = tensor_at(slot->second).shape();
    if (!own.empty() && (!shape || element_count(own) > element_count(*shape))) shape = own;
  }
  return shape;
}

bool Optimizer::link_by_names() {
  const auto found =
      fitting(models_in(tree_), [&](const StateDict& model) -> std::optional<Weights> {
        std::unordered_map<std::string_view, const Place*> by_key;
        for (const Place* place : model.tensors)
          by_key.emplace(below(place->name, model.name, separator).value_or(place->name), place);
        Weights weights;
        for (const Parameter& parameter : parameters_) {
          const auto weight = parameter.name ? by_key.find(*parameter.name) : by_key.end();
          if (weight == by_key.end()) return std::nullopt;
          weights.push_back(weight->second);
        }
        return weights;
      });
  if (found.size() == 1) link_to(found[0].second);
  return found.size() == 1;
}

/// Each group is a subsequence of the weights. A parameter's weight is certain where the earliest
/// such and the latest agree, and is then no candidate for the other groups. The uncertain ones are
/// null in the result, which is empty when nothing fits.
std::optional<Weights> Optimizer::fit(const Weights& weights) const {
  std::vector<std::optional<Shape>> shapes;
  for (const Parameter& parameter : parameters_) shapes.push_back(shape_of(parameter));
  const std::size_t count = parameters_.size();
  Weights linked(count);
  std::unordered_map<const Place*, std::size_t> owners;
  const auto sweep = [&](bool backwards) -> std::optional<Weights> {
    Weights found(count);
    for (std::size_t step = 0, next = 0, group = 0; step < count; ++step) {
      const std::size_t i = backwards ? count - 1 - step : step;
      if (std::exchange(group, parameters_[i].group) != parameters_[i].group) next = 0;
      for (; found[i] == nullptr; ++next) {
        if (next == weights.size()) return std::nullopt;
        const Place* weight = weights[backwards ? weights.size() - 1 - next : next];
        const auto owner = owners.find(weight);
        const bool is_free = owner == owners.end() ? linked[i] == nullptr : owner->second == i;
        if (is_free && (!shapes[i] || shapes[i] == tensor_at(weight).shape())) found[i] = weight;
      }
    }
    return found;
  };
  for (std::size_t known = count + 1; std::exchange(known, owners.size()) != owners.size();) {
    const std::optional<Weights> earliest = sweep(false);
    const std::optional<Weights> latest = sweep(true);
    if (!earliest || !latest) return std::nullopt;
    for (std::size_t i = 0; i < count; ++i) {
      if ((*earliest)[i] != (*latest)[i]) continue;
      linked[i] = (*earliest)[i];
      if (owners.emplace(linked[i], i).first->second != i) return std::nullopt;
    }
  }
  return linked;
}

void Optimizer::link_by_shapes() {
  const std::vector<StateDict> models = models_in(tree_);
  const auto fit_model = [&](const StateDict& model) { return fit(model.candidates()); };
  auto found = fitting(models, fit_model);
  if (found.empty()) {
    // One optimizer may train several models.
    StateDict all;
    for (const StateDict& model : models) {
      if (model.rank() > 0) std::ranges::copy(model.tensors, std::back_inserter(all.tensors));
    }
    found = fitting({all}, fit_model);
  }
  if (found.empty())
    throw uncertain("the shapes of its state are not those of the weights, in order");
  if (found.size() > 1) {
    throw uncertain(formatted("its state fits both {} and {}", in_quotes(found[0].first),
                              in_quotes(found[1].first)));
  }
  link_to(found[0].second);
  for (const Parameter& parameter : parameters_) {
    const std::optional<Shape> shape = shape_of(parameter);
    if (!parameter.weight.empty() || !parameter.state) continue;
    throw uncertain(formatted("{} fits several weights of shape {}, as when some are frozen",
                              in_quotes(parameter.state_name), to_string(shape.value_or(Shape()))));
  }
}

/// A weight that is new joins the one group that has room for it and others of its kind. Weight
/// decay parts matrices from vectors. One that is named like the buffers is another.
std::vector<Weights> Optimizer::groups_like(const Weights& weights,
                                            const Membership& before) const {
  const auto kind_of = [](const Place* weight) {
    return tensor_at(weight).shape().size() > 1 ? 1 : 0;
  };
  std::vector<std::int64_t> room(groups_.size());
  std::vector<std::array<bool, 2>> kinds(groups_.size());
  for (const Parameter& parameter : parameters_) ++room[parameter.group];
  std::unordered_map<std::string_view, bool> is_trained;
  const auto leaf_of = [](const Place* weight) { return last_segment(weight->name, separator); };
  for (const Place* weight : weights) {
    const auto known = before.find(std::string(weight->name));
    if (known == before.end()) continue;
    is_trained[leaf_of(weight)] |= known->second.has_value();
    if (const std::optional<std::size_t> group = known->second) {
      --room[*group];
      kinds[*group][kind_of(weight)] = true;
    }
  }
  std::vector<Weights> groups(groups_.size());
  for (const Place* weight : weights) {
    std::vector<std::size_t> homes;
    if (const auto known = before.find(std::string(weight->name)); known == before.end()) {
      const auto others = is_trained.find(leaf_of(weight));
      if (others != is_trained.end() && !others->second) continue;
      for (std::size_t group = 0; group < groups.size(); ++group) {
        const bool is_all_new = !kinds[group][0] && !kinds[group][1];
        if (room[group] > 0 && (is_all_new || kinds[group][kind_of(weight)]))
          homes.push_back(group);
      }
      if (homes.empty())
        throw uncertain(in_quotes(weight->name) +
                        " is new, and may be frozen or in another's place");
    } else if (const std::optional<std::size_t> group = known->second) {
      homes.push_back(*group);
    }
    if (homes.size() > 1) throw uncertain(in_quotes(weight->name) + " may be in several groups");
    if (!homes.empty()) groups[homes[0]].push_back(weight);
  }
  return groups;
}

void Optimizer::link_like(const Membership& before) {
  const auto was_trained = [&](const Place* place) {
    const auto known = before.find(std::string(place->name));
    return known != before.end() && known->second.has_value();
  };
  StateDict trained;
  for (const StateDict& model : models_in(tree_)) {
    if (std::ranges::any_of(model.tensors, was_trained))
      std::ranges::copy(model.tensors, std::back_inserter(trained.tensors));
  }
  const Weights weights = trained.candidates();
  // Nothing that was trained is restored, so there is no state to carry.
  if (weights.empty()) return;
  if (groups_.size() == 1 && weights.size() == parameters_.size()) return link_to(weights);
  const std::vector<Weights> groups = groups_like(weights, before);
  Weights linked;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const auto count = std::ranges::count(parameters_, group, &Parameter::group);
    if (count != std::ssize(groups[group])) {
      throw uncertain(formatted("its group {} has {}, but {} of the weights would be in it", group,
                                counted(count, "parameter"), groups[group].size()));
    }
    std::ranges::copy(groups[group], std::back_inserter(linked));
  }
  link_to(linked);
}

Optimizer::Membership Optimizer::membership() const {
  std::unordered_map<std::string_view, std::size_t> groups;
  for (const Parameter& parameter : parameters_) groups.emplace(parameter.weight, parameter.group);
  std::unordered_map<const TensorImpl*, std::size_t> by_tensor;
  for (const Place& place : tree_.places) {
    if (const auto group = groups.find(place.name); place.tensor && group != groups.end())
      by_tensor.emplace(&place.tensor->impl(), group->second);
  }
  Membership membership;
  for (const Place& place : tree_.places) {
    if (!place.tensor) continue;
    if (const auto group = by_tensor.find(&place.tensor->impl()); group != by_tensor.end()) {
      membership.emplace(place.name, group->second);
    } else if (!groups.contains("")) {
      membership.emplace(place.name, std::nullopt);
    }
  }
  return membership;
}

void Optimizer::link_to(const Weights& weights) {
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] != nullptr) parameters_[i].weight = weights[i]->name;
  }
}

Error Optimizer::uncertain(const std::string& why) const {
  return invalid_argument(
             "--resume cannot tell which weight each parameter of {} is: {}. An optimizer that is "
             "made from named_parameters() records that. Without --resume the optimizer starts "
             "afresh",
             in_quotes(name_), why)
      .in_file(tree_.archive.file);
}

}  // namespace tensorgraft::torch
