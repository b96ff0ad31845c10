#include "formats/torch/training.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/optimizer_link.h"
#include "formats/torch/optimizer.h"
#include "formats/torch/tensors.h"

namespace tensorgraft::torch {
namespace {

using pickle::Type;
using pickle::Value;
using Kind = TrainingItem::Kind;

/// The search stops at these bounds, since the dicts around an optimizer are few and small.
constexpr std::size_t deepest = 3;
constexpr std::size_t most_keys = 128;

bool is_scheduler(Value value) {
  if (value.is_sequence() && !value.items().empty()) value = value[0];
  return value.is(Type::dict) && value.items().size() <= 2 * most_keys && value.find("last_epoch");
}

/// Adds the training state in `container`, which `keys` lead to. Returns whether it has an
/// optimizer.
bool collect(Value container, std::vector<std::string>& keys, std::vector<TrainingValue>& items) {
  const Value dict = container.mapping().value_or(Value());
  if (!is_plain_dict(container) || !dict.is(Type::dict) ||
      (!keys.empty() && dict.items().size() > 2 * most_keys))
    return false;
  const std::size_t before = items.size();
  bool has_optimizer = false;
  for (std::size_t i = 1; i < dict.items().size(); i += 2) {
    if (!dict[i - 1].is_string()) continue;
    const Value value = dict[i];
    keys.emplace_back(dict[i - 1].text());
    if (is_optimizer(value) && (value.is_sequence() || value.find("param_groups"))) {
      has_optimizer = true;
      items.push_back({keys, Kind::optimizer, value});
    } else if (is_scheduler(value)) {
      items.push_back({keys, Kind::scheduler, value});
    } else if (keys.size() < deepest && collect(value, keys, items)) {
      has_optimizer = true;
    } else if (is_training_state(keys.back(), value) && !contains(keys.back(), ".")) {
      items.push_back({keys, Kind::other, value});
    }
    keys.pop_back();
  }
  // An inner dict without an optimizer counts only if its key says that it keeps counters.
  if (!has_optimizer && !keys.empty() &&
      (!keeps_counters(keys.back()) || is_training_state(keys.back(), container)))
    items.resize(before, {{}, Kind::other, {}});
  return has_optimizer;
}

OptimizerState::Group hyperparameters_of(Value group) {
  OptimizerState::Group hyperparameters;
  for (std::size_t i = 1; i < group.items().size(); i += 2) {
    std::optional<double>& number = hyperparameters[key_text(group, i)];
    if (group[i].is(Type::real)) number = group[i].real();
    if (group[i].is(Type::integer) || group[i].is(Type::boolean))
      number = static_cast<double>(group[i].integer());
  }
  return hyperparameters;
}

OptimizerState state_of(const OptimizerDict& dict, const Checkpoint& checkpoint) {
  OptimizerState optimizer{dict.name};
  for (const Value group : dict.groups) optimizer.groups.push_back(hyperparameters_of(group));
  for (const OptimizerDict::Parameter& saved : dict.parameters) {
    optimizer.parameters.push_back(
        {saved.group, saved.name, saved.state_name, saved.state.has_value()});
    const Value state = saved.state.value_or(Value());
    for (std::size_t i = 1; saved.state && i < state.items().size(); i += 2) {
      const std::string key = key_text(state, i);
      if (const Entry* slot = checkpoint.find(child_of(saved.state_name, key, separator)))
        optimizer.parameters.back().slots.push_back({key, slot});
    }
  }
  return optimizer;
}

/// The optimizers of an item. None when they are of a kind that cannot be read.
std::vector<OptimizerDict> readable_optimizers(const ObjectTree& tree, const TrainingValue& saved) {
  if (saved.kind != Kind::optimizer) return {};
  try {
    return read_optimizers(tree, saved.name(), saved.value);
  } catch (const Error&) {
    return {};
  }
}

/// Adds the state dicts of the file's models, and finds whether edits have changed any tensor.
void add_models(const std::vector<Place>& places, const Checkpoint& checkpoint,
                TrainingState& training) {
  std::vector<bool> in_optimizer(places.size());
  std::map<std::size_t, StateDict> by_parent;
  for (std::size_t id = 1; id < places.size(); ++id) {
    const Place& place = places[id];
    in_optimizer[id] = in_optimizer[place.parent] || (!place.tensor && is_optimizer(place.value));
    if (!place.tensor) continue;
    const Entry* entry = checkpoint.find(place.name);
    training.is_edited |= entry == nullptr || &entry->tensor.impl() != &place.tensor->impl();
    if (entry == nullptr || in_optimizer[id]) continue;
    StateDict& model = by_parent[place.parent];
    model.name = places[place.parent].name;
    model.tensors.push_back(entry);
    const std::optional<RebuildCall> rebuild = RebuildCall::of(place.value);
    if (rebuild && rebuild->is_parameter) model.parameters.push_back(entry);
  }
  for (auto& [parent, model] : by_parent) training.models.push_back(std::move(model));
}

void relist(const OptimizerDict& optimizer, const TorchExtras& extras, Builder& builder) {
  pickle::Document& document = builder.document();
  std::vector<std::vector<Value>> ids(optimizer.groups.size());
  std::vector<std::vector<Value>> names(optimizer.groups.size());
  for (const OptimizerDict::Parameter& parameter : optimizer.parameters) {
    const auto change = extras.parameter_names().find(parameter.state_name);
    const bool is_changed = change != extras.parameter_names().end();
    if (is_changed && !change->second) continue;
    const Value name = document.text((is_changed ? change->second : parameter.name).value_or(""));
    const bool is_keyed_by_name = parameter.id.is_string() && parameter.id.text() == parameter.name;
    ids[parameter.group].push_back(is_keyed_by_name ? name : parameter.id);
    names[parameter.group].push_back(name);
  }
  for (std::size_t group = 0; group < optimizer.groups.size(); ++group) {
    const Value old_ids = optimizer.groups[group].at("params");
    builder.replace(old_ids, document.node(old_ids.type(), ids[group]));
    if (const std::optional<Value> old = optimizer.groups[group].find("param_names"))
      builder.replace(*old, document.node(old->type(), names[group]));
  }
}

}  // namespace

bool is_training_state(std::string_view key, Value value) {
  constexpr std::array states{"scaler", "scheduler", "schedulers", "loops", "rng"};
  constexpr std::array counters{"epoch",     "step",    "steps", "iter", "iters",
                                "iteration", "updates", "seen",  "loss", "best"};
  constexpr std::array settings{"max",    "total",   "num",   "warmup",       "per",  "every",
                                "config", "cfg",     "args",  "size",         "fn",   "weight",
                                "type",   "name",    "accum", "accumulation", "eval", "save",
                                "log",    "logging", "decay", "train",        "lr"};
  std::string lower = lowercase(key);
  std::ranges::replace(lower, '-', '_');
  const std::vector<std::string_view> words = split(lower, '_');
  const auto has_any = [&](const auto& known) {
    return std::ranges::find_first_of(words, known) != words.end();
  };
  if (value.is(Type::dict) && value.find("_growth_tracker")) return true;  // A gradient scaler.
  if (has_any(states)) return !has_any(settings) || words[0] == "lr";
  // `iter_num` counts and `num_iters` is a setting. A dict under `best` or `loss` is a model.
  const bool counts = words[0] == "best" || words.back() == "num" || lower == "num_updates";
  return has_any(counters) && !value.mapping() && (counts || !has_any(settings));
}

bool keeps_counters(std::string_view key) {
  return key == "meta" || key == "progress" || key.ends_with("_state");
}

std::string TrainingValue::name() const { return joined(keys, {&separator, 1}); }

std::vector<TrainingValue> training_values_in(const ObjectTree& tree) {
  std::vector<std::string> keys;
  std::vector<TrainingValue> items;
  collect(tree.places[0].value, keys, items);
  return items;
}

std::optional<TrainingState> TorchExtras::training_state(const Checkpoint& checkpoint) const {
  TrainingState training;
  for (const TrainingValue& saved : training_values_in(*tree_)) {
    training.items.push_back({saved.name(), saved.kind, saved.value.is_sequence()});
    if (saved.kind != Kind::optimizer) continue;
    for (const OptimizerDict& dict : read_optimizers(*tree_, saved.name(), saved.value))
      training.items.back().optimizers.push_back(state_of(dict, checkpoint));
  }
  add_models(tree_->places, checkpoint, training);
  return training;
}

std::vector<LinkedParameter> TorchExtras::linked_parameters() const {
  if (!tree_->has_optimizer || drops_optimizer_ || resumed_state_) return {};
  std::vector<Entry> entries;
  for (const Place& place : tree_->places) {
    if (place.tensor) entries.push_back({std::string(place.name), *place.tensor});
  }
  const Checkpoint opened(std::move(entries));
  TrainingState training;
  for (const TrainingValue& saved : training_values_in(*tree_)) {
    training.items.push_back({saved.name(), saved.kind});
    for (const OptimizerDict& dict : readable_optimizers(*tree_, saved))
      training.items.back().optimizers.push_back(state_of(dict, opened));
  }
  add_models(tree_->places, opened, training);
  return link_parameters(opened, training);
}

void relist_parameters(const TorchExtras& extras, Builder& builder) {
  if (extras.parameter_names().empty()) return;
  for (const TrainingValue& saved : training_values_in(extras.tree())) {
    for (const OptimizerDict& optimizer : readable_optimizers(extras.tree(), saved))
      relist(optimizer, extras, builder);
  }
}

}  // namespace tensorgraft::torch
