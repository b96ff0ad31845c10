#include "graft/resume/live.h"

#include <algorithm>

#include "base/format.h"
#include "base/names.h"
#include "checkpoint/extras.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/error.h"

namespace tensorgraft {
namespace {

std::string state_name_of(const LiveOptimizer& optimizer, std::size_t parameter) {
  return formatted("{}.state.{}", optimizer.name, parameter);
}

struct LiveTraining final : Extras {
  std::vector<std::string> contents() const override { return {}; }

  std::optional<TrainingState> training_state(const Checkpoint& checkpoint) const override {
    TrainingState training{.models = {StateDict()}, .is_live = true};
    for (const Entry& entry : checkpoint.entries()) {
      if (entry.role != Role::slot) training.models[0].tensors.push_back(&entry);
    }
    for (const LiveOptimizer& optimizer : optimizers) {
      OptimizerState state{optimizer.name, optimizer.groups};
      for (const auto& [group, weight, slots] : optimizer.parameters) {
        const std::string node = state_name_of(optimizer, state.parameters.size());
        state.parameters.push_back({group, weight, node, !slots.empty()});
        for (const auto& [key, tensor] : slots) {
          state.parameters.back().slots.push_back(
              {key, &checkpoint.at(child_of(node, key, checkpoint.traits().separator))});
        }
      }
      training.items.push_back({optimizer.name, TrainingItem::Kind::optimizer, false, {state}});
    }
    return training;
  }

  ExtrasPtr resumed(const Handover& given) const override {
    auto extras = std::make_shared<LiveTraining>(*this);
    extras->handover = given;
    return extras;
  }

  std::vector<LiveOptimizer> optimizers;
  Handover handover;
};

/// How many weights have a name that the target or the map asks for, after the edits. It is -1 if
/// an edit matches nothing.
std::ptrdiff_t count_fitting(const Checkpoint& source, const Checkpoint& target,
                             const GraftOptions& options) {
  try {
    const Checkpoint edited = apply_edits(source, options.edits);
    const auto is_weight = [&](const std::string& name) {
      const Entry* entry = edited.find(name);
      return entry != nullptr && entry->role == Role::weight;
    };
    return std::ranges::count_if(target.entries(), is_weight, &Entry::name) +
           std::ranges::count_if(options.map, is_weight, &NamePair::source);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    return -1;
  }
}

}  // namespace

Checkpoint with_live_optimizers(const Checkpoint& model, std::vector<LiveOptimizer> optimizers) {
  std::vector<Entry> entries(model.all_entries().begin(), model.all_entries().end());
  Traits traits = model.traits();
  for (const LiveOptimizer& optimizer : optimizers) {
    for (std::size_t i = 0; i < optimizer.parameters.size(); ++i) {
      for (const auto& [key, tensor] : optimizer.parameters[i].slots) {
        const std::string name = child_of(state_name_of(optimizer, i), key, traits.separator);
        entries.push_back({.name = name, .tensor = tensor, .role = Role::slot, .origin = name});
      }
    }
  }
  const auto training = std::make_shared<LiveTraining>();
  training->optimizers = std::move(optimizers);
  traits.extras = training;
  return Checkpoint(std::move(entries), std::move(traits));
}

bool has_live_optimizers(const Checkpoint& target) {
  return extras_of<LiveTraining>(target) != nullptr;
}

GraftOptions rooted_for_live_target(const Checkpoint& source, const Checkpoint& target,
                                    GraftOptions options) {
  if (!has_live_optimizers(target)) return options;
  const std::string node = weights_node_of(source);
  if (node.empty() || count_fitting(source, target, options) > 0) return options;
  // The edits may spell the names as the file does, or as the advice on a rooted source does.
  GraftOptions before = options;
  GraftOptions after = options;
  before.edits.insert(before.edits.begin(), {"root", {node}});
  after.edits.push_back({"root", {node}});
  const std::ptrdiff_t fit_before = count_fitting(source, target, before);
  const std::ptrdiff_t fit_after = count_fitting(source, target, after);
  if (fit_before < 0 && fit_after < 0) return options;
  return fit_before > fit_after ? before : after;
}

std::vector<LiveHandover> live_handovers(const Checkpoint& source, const Checkpoint& result) {
  const auto& training = dynamic_cast<const LiveTraining&>(*result.traits().extras);
  const TrainingState saved =
      training.handover.source->training_state(source).value_or(TrainingState());
  std::vector<LiveHandover> handovers(training.optimizers.size());
  for (const Handover::Item& item : training.handover.items) {
    const OptimizerState& from = saved.items.at(item.from).optimizers[0];
    // A live target is handed only the items that it has.
    const std::size_t number = item.to.value_or(0);
    const LiveOptimizer& to = training.optimizers[number];
    LiveHandover& handover = handovers[number] = {from.name, item.optimizers[0].groups, {}};
    for (const auto& [parameter, keys] : item.optimizers[0].parameters) {
      const std::string node = state_name_of(to, handover.parameters.size());
      LiveHandover::Parameter& state = handover.parameters.emplace_back();
      if (parameter) state.from = from.parameters[*parameter].state_name;
      for (const std::string& key : keys)
        state.slots[key] = child_of(node, key, result.traits().separator);
    }
  }
  return handovers;
}

}  // namespace tensorgraft
