#include "formats/torch/resumed.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/torch/assembly.h"
#include "formats/torch/optimizer.h"
#include "formats/torch/tensors.h"
#include "formats/torch/training.h"

namespace tensorgraft::torch {

using pickle::Type;
using pickle::Value;

/// One file's training state, laid out for another.
struct ResumedState {
  /// The values refer to its document, and to this one.
  ExtrasPtr source;
  pickle::Document document;
  std::vector<TrainingValue> items;
  /// By the origin of each entry that belongs in an item: the value that stands for it there.
  std::unordered_map<std::string, Value> slots;
};

namespace {

/// The source's hyperparameters, such as the learning rate reached, for the target's parameters.
Value group_of(pickle::Document& document, Value from, Value to) {
  const Value group = document.node(Type::dict);
  for (std::size_t i = 1; i < from.items().size(); i += 2) {
    if (!is_parameter_list(key_text(from, i))) document.append(group, {from[i - 1], from[i]});
  }
  for (std::size_t i = 1; i < to.items().size(); i += 2) {
    const std::string key = key_text(to, i);
    if (is_parameter_list(key) || (!from.find(key) && !to[i].has_items()))
      document.append(group, {to[i - 1], to[i]});
  }
  return group;
}

/// A copy of a parameter's state dict, with stand-ins for the tensors that `slots` names.
Value with_stand_ins(ResumedState& resumed, Value state, const std::string& state_name,
                     std::span<const std::string> slots) {
  const Value copy = resumed.document.node(Type::dict, state.items());
  for (std::size_t i = 1; i < copy.items().size(); i += 2) {
    const std::string key = key_text(copy, i);
    if (std::ranges::count(slots, key) > 0) {
      copy.items()[i] = resumed.slots[child_of(state_name, key, separator)] =
          resumed.document.node(Type::list);
    } else if (RebuildCall::of(copy[i])) {
      throw invalid_argument("--resume takes a weight's state whole, but an edit drops its {}",
                             in_quotes(key));
    }
  }
  return copy;
}

Value resumed_optimizer(ResumedState& resumed, const OptimizerDict& from, const OptimizerDict& to,
                        const Handover::Optimizer& handover) {
  pickle::Document& document = resumed.document;
  const Value states = document.node(Type::dict);
  for (std::size_t i = 0; i < to.parameters.size(); ++i) {
    const OptimizerDict::Parameter& parameter = to.parameters[i];
    const auto& [source, slots] = handover.parameters[i];
    if (const std::optional<Value>& state = (source ? from.parameters[*source] : parameter).state)
      document.append(states,
                      {parameter.id, with_stand_ins(resumed, *state, parameter.state_name, slots)});
  }
  const Value groups = document.node(Type::list);
  for (std::size_t i = 0; i < to.groups.size(); ++i)
    document.append(groups, {group_of(document, from.groups[handover.groups[i]], to.groups[i])});
  const Value dict = document.node(Type::dict);
  document.append(dict, {document.text("state"), states, document.text("param_groups"), groups});
  return dict;
}

/// Sets `dict[keys[0]][keys[1]]...`.
void put(pickle::Document& document, Value container, std::span<const std::string> keys,
         Value value) {
  const std::optional<Value> dict = container.mapping();
  if (!dict)
    throw invalid_argument("the target has no dict in which to put {}", in_quotes(keys[0]));
  std::size_t at = 0;
  const std::size_t size = dict->items().size();
  while (at < size && !((*dict)[at].is_string() && (*dict)[at].text() == keys[0])) at += 2;
  if (at == size) document.append(*dict, {document.text(keys[0]), document.node(Type::dict)});
  if (keys.size() == 1) {
    dict->items()[at + 1] = value;
  } else {
    put(document, (*dict)[at + 1], keys.subspan(1), value);
  }
}

}  // namespace

ExtrasPtr TorchExtras::resumed(const Handover& handover) const {
  const ObjectTree& source = dynamic_cast<const TorchExtras&>(*handover.source).tree();
  const std::vector<TrainingValue> source_items = training_values_in(source);
  const std::vector<TrainingValue> own_items = training_values_in(*tree_);
  const auto state = std::make_shared<ResumedState>();
  state->source = handover.source;
  for (const Handover::Item& item : handover.items) {
    const TrainingValue& from = source_items[item.from];
    const TrainingValue& to = item.to ? own_items[*item.to] : from;
    Value value = from.value;
    if (from.kind == TrainingItem::Kind::optimizer) {
      const std::vector<OptimizerDict> sources = read_optimizers(source, from.name(), from.value);
      const std::vector<OptimizerDict> targets = read_optimizers(*tree_, to.name(), to.value);
      std::vector<Value> dicts;
      for (std::size_t i = 0; i < targets.size(); ++i)
        dicts.push_back(resumed_optimizer(*state, sources[i], targets[i], item.optimizers[i]));
      value = to.value.is_sequence() ? state->document.node(to.value.type(), dicts) : dicts[0];
    }
    state->items.push_back({to.keys, from.kind, value});
  }
  auto extras = std::make_shared<TorchExtras>(*this);
  extras->resumed_state_ = state;
  return extras;
}

Value assemble_resumed(std::span<const Entry> entries, const TorchExtras& extras,
                       Builder& builder) {
  const ResumedState& state = *extras.resumed_state();
  // The slots come after the entries of the file itself.
  const auto slots = std::ranges::find_if(
      entries, [&](const Entry& entry) { return state.slots.contains(entry.origin.string()); });
  const std::size_t expected = extras.drops_optimizer() ? 0 : state.slots.size();
  if (std::cmp_not_equal(entries.end() - slots, expected) ||
      !std::all_of(slots, entries.end(), [&](const Entry& entry) {
        return state.slots.contains(entry.origin.string());
      })) {
    throw invalid_argument(
        "a resumed optimizer is written whole or not at all. Use --drop-optimizer, or leave its "
        "tensors as they are");
  }
  for (const Entry& slot : std::span(slots, entries.end()))
    builder.replace(state.slots.at(slot.origin.string()), builder.tensor(slot, nullptr));

  const Archive& archive = dynamic_cast<const TorchExtras&>(*state.source).tree().archive;
  std::vector<std::pair<const TrainingValue*, Value>> copies;
  for (const TrainingValue& item : state.items) {
    if (const auto copy = builder.copy_from(archive, item.value)) copies.emplace_back(&item, *copy);
  }
  const Value root = assemble({entries.begin(), slots}, &extras, builder);
  for (const auto& [item, copy] : copies) put(builder.document(), root, item->keys, copy);
  return root;
}

}  // namespace tensorgraft::torch
