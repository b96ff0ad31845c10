#include "checkpoint/optimizer_link.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

using Weights = std::vector<const Entry*>;
using Parameter = OptimizerState::Parameter;

/// A state dict does not tell parameters from buffers, but the usual buffers are known.
bool may_be_parameter(const Entry& entry) {
  constexpr std::array buffers{"running_mean", "running_var", "inv_freq",
                               "masked_bias",  "weight_mask", "bias_mask"};
  const DTypeKind kind = info(entry.tensor.dtype()).kind;
  return (kind == DTypeKind::floating || kind == DTypeKind::complex) &&
         std::ranges::count(buffers, last_segment(entry.name, '.')) == 0;
}

/// The tensors that may be parameters, in order, and tied ones once.
Weights possible_parameters(const StateDict& model) {
  const bool are_marked = !model.parameters.empty();
  std::unordered_set<const TensorImpl*> seen;
  Weights weights = are_marked ? model.parameters : model.tensors;
  std::erase_if(weights, [&](const Entry* entry) {
    return !(are_marked || may_be_parameter(*entry)) || !seen.insert(&entry->tensor.impl()).second;
  });
  return weights;
}

bool names_a_copy(std::string_view model) {
  const std::string lower = lowercase(model);
  return std::ranges::any_of(std::array{"ema", "avg", "averag", "swa", "best", "teacher", "target"},
                             [&](const char* word) { return contains(lower, word); });
}

/// Where several models fit an optimizer, the one of the highest rank is taken to be trained.
int rank_of(const StateDict& model) { return names_a_copy(model.name) ? 0 : 1; }

void add_model(StateDict& all, const StateDict& model) {
  std::ranges::copy(model.tensors, std::back_inserter(all.tensors));
  std::ranges::copy(model.parameters, std::back_inserter(all.parameters));
}

/// The shape of the parameter's largest slot. Empty when all its slots are scalars.
std::optional<Shape> shape_of(const Parameter& parameter) {
  const Tensor* largest = nullptr;
  for (const auto& [key, slot] : parameter.slots) {
    if (!slot->tensor.shape().empty() &&
        (largest == nullptr || slot->tensor.elements() > largest->elements()))
      largest = &slot->tensor;
  }
  return largest != nullptr ? std::optional(largest->shape()) : std::nullopt;
}

/// What `fit` gives for the models that it fits, less those that a likelier one outranks.
template <typename Fit>
std::vector<std::pair<std::string, Weights>> fitting(const std::vector<StateDict>& models,
                                                     const Fit& fit) {
  std::vector<std::pair<std::string, Weights>> found;
  int best = 0;
  for (const StateDict& model : models) {
    std::optional<Weights> weights = rank_of(model) >= best ? fit(model) : std::nullopt;
    if (!weights) continue;
    if (std::exchange(best, rank_of(model)) < rank_of(model)) found.clear();
    found.emplace_back(model.name, std::move(*weights));
  }
  return found;
}

}  // namespace

bool OptimizerLink::has_state() const {
  return std::ranges::any_of(optimizer_.parameters,
                             [&](const Parameter& p) { return shape_of(p).has_value(); });
}

bool OptimizerLink::link_by_names() {
  const auto found = fitting(models_, [&](const StateDict& model) -> std::optional<Weights> {
    std::unordered_map<std::string_view, const Entry*> by_key;
    for (const Entry* entry : model.tensors)
      by_key.emplace(below(entry->name, model.name, '.').value_or(entry->name), entry);
    Weights weights;
    for (const Parameter& parameter : optimizer_.parameters) {
      const auto weight = parameter.name ? by_key.find(*parameter.name) : by_key.end();
      if (weight == by_key.end()) return std::nullopt;
      weights.push_back(weight->second);
    }
    return weights;
  });
  if (found.size() == 1) weights_ = found[0].second;
  return found.size() == 1;
}

/// Each group is a subsequence of the weights. A parameter's weight is certain where the earliest
/// such and the latest agree, and is then no candidate for the other groups. The uncertain ones are
/// null in the result, which is empty when nothing fits.
std::optional<Weights> OptimizerLink::fit(const Weights& weights) const {
  std::vector<std::optional<Shape>> shapes;
  for (const Parameter& parameter : optimizer_.parameters) shapes.push_back(shape_of(parameter));
  const std::size_t count = optimizer_.parameters.size();
  Weights linked(count);
  std::unordered_map<const Entry*, std::size_t> owners;
  const auto sweep = [&](bool backwards) -> std::optional<Weights> {
    Weights found(count);
    for (std::size_t step = 0, next = 0, group = 0; step < count; ++step) {
      const std::size_t i = backwards ? count - 1 - step : step;
      if (std::exchange(group, optimizer_.parameters[i].group) != optimizer_.parameters[i].group)
        next = 0;
      for (; found[i] == nullptr; ++next) {
        if (next == weights.size()) return std::nullopt;
        const Entry* weight = weights[backwards ? weights.size() - 1 - next : next];
        const auto owner = owners.find(weight);
        const bool is_free = owner == owners.end() ? linked[i] == nullptr : owner->second == i;
        if (is_free && (!shapes[i] || shapes[i] == weight->tensor.shape())) found[i] = weight;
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

void OptimizerLink::link_by_shapes() {
  const auto fit_model = [&](const StateDict& model) { return fit(possible_parameters(model)); };
  auto found = fitting(models_, fit_model);
  if (found.empty()) {
    // One optimizer may train several models.
    StateDict all;
    for (const StateDict& model : models_) {
      if (rank_of(model) > 0) add_model(all, model);
    }
    found = fitting({all}, fit_model);
  }
  if (found.empty())
    throw uncertain("the shapes of its state are not those of the weights, in order");
  if (found.size() > 1) {
    throw uncertain(formatted("its state fits both {} and {}", in_quotes(found[0].first),
                              in_quotes(found[1].first)));
  }
  weights_ = found[0].second;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const Parameter& parameter = optimizer_.parameters[i];
    if (weights_[i] != nullptr || !parameter.has_state) continue;
    const std::optional<Shape> shape = shape_of(parameter);
    throw uncertain(formatted("{} fits several weights of shape {}, as when some are frozen",
                              in_quotes(parameter.state_name), to_string(shape.value_or(Shape()))));
  }
}

/// A known weight stays in its group. A new one joins the one group that has room for it and holds
/// its kind, matrix or vector, since weight decay usually tells those apart. A new tensor is taken
/// for a buffer if the known ones with its last segment were not trained.
std::vector<Weights> OptimizerLink::groups_like(const Weights& weights,
                                                const Membership& before) const {
  const auto kind_of = [](const Entry* weight) {
    return weight->tensor.shape().size() > 1 ? 1 : 0;
  };
  std::vector<std::int64_t> room(optimizer_.groups.size());
  std::vector<std::array<bool, 2>> kinds(optimizer_.groups.size());
  for (const Parameter& parameter : optimizer_.parameters) ++room[parameter.group];
  std::unordered_map<std::string_view, bool> is_trained;
  const auto leaf_of = [](const Entry* weight) { return last_segment(weight->name, '.'); };
  for (const Entry* weight : weights) {
    const auto known = before.find(weight->name);
    if (known == before.end()) continue;
    is_trained[leaf_of(weight)] |= known->second.has_value();
    if (const std::optional<std::size_t> group = known->second) {
      --room[*group];
      kinds[*group][kind_of(weight)] = true;
    }
  }
  std::vector<Weights> groups(optimizer_.groups.size());
  for (const Entry* weight : weights) {
    std::vector<std::size_t> candidates;
    if (const auto known = before.find(weight->name); known == before.end()) {
      const auto others = is_trained.find(leaf_of(weight));
      if (others != is_trained.end() && !others->second) continue;
      for (std::size_t group = 0; group < groups.size(); ++group) {
        const bool is_all_new = !kinds[group][0] && !kinds[group][1];
        if (room[group] > 0 && (is_all_new || kinds[group][kind_of(weight)]))
          candidates.push_back(group);
      }
      if (candidates.empty())
        throw uncertain(in_quotes(weight->name) +
                        " is new, and may be frozen or in another's place");
    } else if (const std::optional<std::size_t> group = known->second) {
      candidates.push_back(*group);
    }
    if (candidates.size() > 1)
      throw uncertain(in_quotes(weight->name) + " may be in several groups");
    if (!candidates.empty()) groups[candidates[0]].push_back(weight);
  }
  return groups;
}

void OptimizerLink::link_like(const Membership& before) {
  const auto was_trained = [&](const Entry* entry) {
    const auto known = before.find(entry->name);
    return known != before.end() && known->second.has_value();
  };
  StateDict trained;
  for (const StateDict& model : models_) {
    if (std::ranges::any_of(model.tensors, was_trained)) add_model(trained, model);
  }
  const Weights weights = possible_parameters(trained);
  // Nothing that was trained is restored, so there is no state to carry.
  if (weights.empty()) return;
  if (optimizer_.groups.size() == 1 && weights.size() == optimizer_.parameters.size()) {
    weights_ = weights;
    return;
  }
  const std::vector<Weights> groups = groups_like(weights, before);
  Weights linked;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const auto count = std::ranges::count(optimizer_.parameters, group, &Parameter::group);
    if (count != std::ssize(groups[group])) {
      throw uncertain(formatted("its group {} has {}, but {} of the weights would be in it", group,
                                counted(count, "parameter"), groups[group].size()));
    }
    std::ranges::copy(groups[group], std::back_inserter(linked));
  }
  weights_ = linked;
}

std::vector<Weights> OptimizerLink::groups() const {
  std::vector<Weights> groups(optimizer_.groups.size());
  for (std::size_t i = 0; i < weights_.size(); ++i)
    groups[optimizer_.parameters[i].group].push_back(weights_[i]);
  return groups;
}

void OptimizerLink::link_as_predecessor(const OptimizerLink& successor,
                                        const Counterpart& counterpart) {
  const std::vector<Weights> later = successor.groups();
  // A checkpoint's entries lie in one array, in the model's order.
  const bool is_in_model_order = std::ranges::all_of(later, std::ranges::is_sorted);
  const bool is_in_name_order = std::ranges::all_of(
      later, [](const Weights& group) { return std::ranges::is_sorted(group, {}, &Entry::name); });
  if (is_in_model_order) {
    try {
      return link_by_shapes();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the successor may tell more.
    }
  }
  Weights linked;
  for (std::size_t group = 0; group < later.size(); ++group) {
    Weights weights;
    for (const Entry* weight : later[group]) {
      const Entry* own = counterpart(*weight);
      if (own != nullptr && std::ranges::count(weights, own) == 0) weights.push_back(own);
    }
    if (is_in_model_order) {
      std::ranges::sort(weights);
    } else if (is_in_name_order) {
      std::ranges::sort(weights, {}, &Entry::name);
    }
    const auto count = std::ranges::count(optimizer_.parameters, group, &Parameter::group);
    if (count != std::ssize(weights)) {
      throw uncertain(formatted("its group {} has {}, and the new optimizer has {} of the weights",
                                group, counted(count, "parameter"), weights.size()));
    }
    std::ranges::copy(weights, std::back_inserter(linked));
  }
  for (std::size_t i = 0; i < linked.size(); ++i) {
    const std::optional<Shape> shape = shape_of(optimizer_.parameters[i]);
    if (shape && shape != linked[i]->tensor.shape())
      throw uncertain("the shapes of its state are not in the order of the new optimizer's");
  }
  weights_ = std::move(linked);
}

OptimizerLink::Membership OptimizerLink::membership() const {
  std::unordered_map<const TensorImpl*, std::size_t> groups;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (weights_[i] != nullptr)
      groups.emplace(&weights_[i]->tensor.impl(), optimizer_.parameters[i].group);
  }
  const bool is_certain = std::ranges::count(weights_, nullptr) == 0;
  Membership membership;
  for (const Entry& entry : checkpoint_.all_entries()) {
    if (const auto group = groups.find(&entry.tensor.impl()); group != groups.end()) {
      membership.emplace(entry.name, group->second);
    } else if (is_certain) {
      membership.emplace(entry.name, std::nullopt);
    }
  }
  return membership;
}

Error OptimizerLink::uncertain(const std::string& why) const {
  return invalid_argument(
             "--resume cannot tell which weight each parameter of {} is: {}. An optimizer that is "
             "made from named_parameters() records that. Without --resume the optimizer keeps "
             "the target's state",
             in_quotes(optimizer_.name), why)
      .in_file(checkpoint_.traits().path);
}

std::vector<LinkedParameter> link_parameters(const Checkpoint& checkpoint,
                                             const TrainingState& training) {
  std::unordered_map<const TensorImpl*, std::vector<std::string>> names;
  for (const Entry& entry : checkpoint.entries()) names[&entry.tensor.impl()].push_back(entry.name);
  std::vector<LinkedParameter> linked;
  for (const TrainingItem& item : training.items) {
    for (const OptimizerState& optimizer : item.optimizers) {
      OptimizerLink link(checkpoint, training.models, optimizer);
      const bool has_names = link.link_by_names();
      try {
        if (!has_names && link.has_state()) link.link_by_shapes();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the certain links still hold.
      }
      for (std::size_t i = 0; i < optimizer.parameters.size(); ++i) {
        const Entry* weight = link.weight_of(i);
        if (weight == nullptr) continue;
        const Parameter& parameter = optimizer.parameters[i];
        LinkedParameter own{
            optimizer.name, parameter.state_name, {weight->name}, weight->tensor.shape()};
        std::ranges::remove_copy(names[&weight->tensor.impl()], std::back_inserter(own.weights),
                                 weight->name);
        for (const auto& [key, slot] : parameter.slots) own.slots.push_back(slot->name);
        if (has_names) own.name = parameter.name;
        own.is_keyed_by_name =
            own.name && parameter.state_name == optimizer.name + ".state." + *own.name;
        linked.push_back(std::move(own));
      }
    }
  }
  return linked;
}

bool is_named_state_alone(const Checkpoint& checkpoint) {
  return std::ranges::all_of(checkpoint.entries(), [](const Entry& entry) {
    const std::size_t start = start_of_state_key(entry.name);
    if (start == std::string::npos) return contains(entry.name, "param_groups.");
    return !parse_unsigned(parent_of(std::string_view(entry.name).substr(start), '.'));
  });
}

bool may_be_trained(const Entry& entry) {
  const std::string_view origin = entry.origin.view();
  return entry.role == Role::weight && may_be_parameter(entry) &&
         relation_of(entry) != Relation::average &&
         !names_a_copy(origin.substr(0, origin.find_first_of("./")));
}

}  // namespace tensorgraft
