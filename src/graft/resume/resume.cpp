#include "graft/resume/resume.h"

#include <algorithm>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/optimizer_link.h"
#include "graft/plan.h"
#include "graft/resume/live.h"
#include "graft/resume/training_run.h"
#include "graft/resume/treatment.h"

namespace tensorgraft {
namespace {

using Parameter = OptimizerState::Parameter;

/// Slots that have names are grafted like any other tensor, so only the other values remain.
ResumedRun resumed_by_names(const Checkpoint& source, const Checkpoint& target) {
  Traits traits = target.traits();
  std::vector<std::string> taken;
  if (traits.extras) traits.extras = traits.extras->with_progress_of(source, target, taken);
  if (taken.empty()) return {source, target};
  const std::span<const Entry> entries = target.all_entries();
  return {
      source, Checkpoint({entries.begin(), entries.end()}, std::move(traits)), {taken_note(taken)}};
}

std::vector<Entry> entries_outside(const Checkpoint& checkpoint,
                                   std::span<const std::string> nodes) {
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  std::erase_if(entries, [&](const Entry& entry) {
    return std::ranges::any_of(nodes, [&](const std::string& node) {
      return entry.name == node || below(entry.name, node, checkpoint.traits().separator);
    });
  });
  return entries;
}

/// No optimizer counts a parameter's steps and keeps nothing else for it, but a salvage may.
void require_whole_state(const OptimizerState& optimizer) {
  for (const Parameter& parameter : optimizer.parameters) {
    if (parameter.slots.size() == 1 && parameter.slots[0].key == "step") {
      throw invalid_argument(
          "--resume needs the whole state of {}, but {} has only its step. Leave --resume out",
          in_quotes(optimizer.name), in_quotes(parameter.state_name));
    }
  }
}

/// Pairs the optimizers of two runs, and hands the state of each parameter over to the target.
class Resumption {
 public:
  Resumption(TrainingRun source, TrainingRun target)
      : source_(std::move(source)),
        target_(std::move(target)),
        handover_{source_.checkpoint.traits().extras} {
    for (std::size_t i = 0; i < source_.state.items.size(); ++i) pair_item(i);
    if (target_.state.is_live && pairs_.size() != target_.state.items.size()) throw unpaired_live();
  }

  /// With each slot named after its weight, so that edits treat the two alike.
  Checkpoint linked_source(const GraftOptions& options) {
    std::vector<Entry> entries = entries_outside(source_.checkpoint, taken_);
    for (Pair& pair : pairs_) {
      require_whole_state(pair.from.optimizer());
      if (!pair.from.link_by_names() && pair.from.has_state()) {
        if (target_.state.is_live) {
          link_by_live_target(pair, options);
        } else {
          pair.from.link_by_shapes();
        }
        assumes_order_ = true;
        for (std::size_t i = 0; i < pair.from.optimizer().parameters.size(); ++i) {
          if (pair.from.optimizer().parameters[i].has_state)
            linked_by_order_.push_back(pair.from.weight_of(i));
        }
      }
      const std::vector<Parameter>& parameters = pair.from.optimizer().parameters;
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        const std::string weight = name_of_weight(pair.from, i);
        for (const auto& [key, slot] : parameters[i].slots) {
          owners_.emplace(slot->origin.string(), Owner{&pair, i});
          entries.push_back({.name = formatted("{}/{}", weight, key),
                             .tensor = slot->tensor,
                             .role = Role::slot,
                             .variable = weight,
                             .slot = key,
                             .origin = slot->origin});
        }
      }
    }
    return Checkpoint(std::move(entries), source_.checkpoint.traits());
  }

  Checkpoint bare_target() const {
    return Checkpoint(entries_outside(target_.checkpoint, replaced_), target_.checkpoint.traits());
  }

  /// `plan` pairs the weights of the edited source and the bare target.
  Checkpoint linked_target(const Plan& plan) {
    for (const Entry& entry : plan.source.entries()) {
      if (owners_.contains(entry.origin.string())) source_slots_[entry.variable].push_back(&entry);
    }
    entries_.assign(plan.target.all_entries().begin(), plan.target.all_entries().end());
    for (Pair& pair : pairs_) {
      link_target(pair, plan);
      handover_.items[pair.item].optimizers.push_back(hand_over(pair, plan));
    }
    Traits traits = plan.target.traits();
    traits.extras = traits.extras->resumed(handover_);
    return Checkpoint(std::move(entries_), std::move(traits));
  }

  /// The source's weights whose states have no names.
  const std::vector<const Entry*>& linked_by_order() const { return linked_by_order_; }

  std::vector<std::string> notes() const {
    std::vector<std::string> notes{taken_note(taken_)};
    if (assumes_order_ && target_.state.is_live) {
      notes.emplace_back(
          "the saved optimizer has no parameter names, so it is taken to have listed its "
          "parameters in the same way as the live one, with the same weights frozen");
    } else if (assumes_order_) {
      notes.emplace_back(
          "an optimizer without parameter names is linked by order and shape, which holds if each "
          "of its groups was listed in the order of model.parameters(), and the same weights are "
          "frozen on both sides");
    }
    if (!fresh_.empty()) notes.push_back("the optimizer starts afresh on " + some_of(fresh_));
    return notes;
  }

 private:
  struct Pair {
    OptimizerLink from;
    OptimizerLink to;
    /// Among the handover's items.
    std::size_t item;
  };
  /// The source's parameter that a slot belongs to.
  struct Owner {
    const Pair* pair;
    std::size_t parameter;
  };

  static std::string name_of_weight(const OptimizerLink& link, std::size_t parameter) {
    return link.weight_of(parameter) != nullptr ? link.weight_of(parameter)->name : "";
  }

  void pair_item(std::size_t index) {
    const TrainingItem& item = source_.state.items[index];
    const std::optional<std::size_t> to = target_.counterpart(item, source_);
    const bool is_live = target_.state.is_live;
    if (is_live && (!to || item.optimizers.size() != 1)) return;
    // A tensor that both sides have is grafted like any other.
    if (source_.checkpoint.find(item.name) != nullptr && to) return;
    const TrainingItem& other = to ? target_.state.items[*to] : item;
    if (item.kind == TrainingItem::Kind::optimizer && !is_live &&
        (!to || other.is_list != item.is_list || other.optimizers.size() != item.optimizers.size()))
      throw invalid_argument("--resume finds no place in the target for {}", in_quotes(item.name));
    for (std::size_t i = 0; i < item.optimizers.size(); ++i) {
      require_same_kind(item.optimizers[i], other.optimizers[i]);
      pairs_.push_back({{source_.checkpoint, source_.state.models, item.optimizers[i]},
                        {target_.checkpoint, target_.state.models, other.optimizers[i]},
                        handover_.items.size()});
    }
    taken_.push_back(item.name);
    // A live model may have a part of the optimizer's name.
    replaced_.push_back(is_live ? other.name + ".state" : other.name);
    handover_.items.push_back({index, to});
  }

  Error unpaired_live() const {
    std::vector<std::string> names;
    for (const TrainingItem& item : source_.state.items) {
      for (const OptimizerState& optimizer : item.optimizers) names.push_back(optimizer.name);
    }
    return invalid_argument(
               "the source's optimizers are {}. Give each live one under its key in the file, as "
               "optimizer={{KEY: optimizer}}. One in a list of several cannot be restored",
               some_of(names))
        .in_file(source_.checkpoint.traits().path);
  }

  /// The live optimizer shows how the training script lists parameters. A plan of the weights alone
  /// says which of the source's those were.
  void link_by_live_target(Pair& pair, const GraftOptions& options) const {
    const Checkpoint& source = source_.checkpoint;
    const Checkpoint weights(entries_outside(source, taken_), source.traits());
    std::optional<Plan> plan;
    pair.to.link_by_names();
    pair.from.link_as_predecessor(pair.to, [&](const Entry& weight) {
      if (!plan) plan.emplace(source, apply_edits(weights, options.edits), bare_target(), options);
      const Entry* edited = plan->decision_on(plan->target.at(weight.name)).counterpart;
      return edited != nullptr ? source.find(edited->origin.view()) : nullptr;
    });
  }

  void link_target(Pair& pair, const Plan& plan) {
    if (pair.to.link_by_names() || !pair.from.has_state()) return;
    assumes_order_ = true;
    if (pair.to.has_state()) return pair.to.link_by_shapes();
    const OptimizerLink::Membership in_source = pair.from.membership();
    OptimizerLink::Membership before;
    for (const Decision& decision : plan.decisions) {
      // An excluded weight has no source, but is likely to be where the source of its name was.
      const Entry* source =
          decision.source != nullptr ? decision.source : plan.source.find(decision.target->name);
      const auto known =
          source != nullptr ? in_source.find(source->origin.string()) : in_source.end();
      if (known != in_source.end()) before.emplace(decision.target->name, known->second);
    }
    pair.to.link_like(before);
  }

  Handover::Optimizer hand_over(const Pair& pair, const Plan& plan) {
    const OptimizerState& from = pair.from.optimizer();
    const OptimizerState& to = pair.to.optimizer();
    Handover::Optimizer handover;
    // For each of the target's groups: how many of its states come from each of the source's.
    std::vector came_from(to.groups.size(), std::vector<std::size_t>(from.groups.size()));
    for (std::size_t i = 0; i < to.parameters.size(); ++i) {
      const Parameter& parameter = to.parameters[i];
      const std::string name = name_of_weight(pair.to, i);
      const Entry* weight = plan.target.find(name);
      const Decision* decision = weight != nullptr ? &plan.decision_on(*weight) : nullptr;
      Handover::Parameter& state = handover.parameters.emplace_back();
      if (decision != nullptr && decision->takes_source())
        state = carried_state(pair, parameter, *decision, plan);
      if (state.from) {
        ++came_from[parameter.group][from.parameters[*state.from].group];
        continue;
      }
      if (weight != nullptr && pair.from.has_state()) fresh_.push_back(name);
      for (const auto& [key, slot] : parameter.slots)
        add_slot(state, slot->name, slot->tensor, name, key);
    }
    for (std::size_t i = 0; i < to.groups.size(); ++i) {
      const std::vector<std::size_t>& counts = came_from[i];
      const auto most = std::ranges::max_element(counts);
      const std::size_t group =
          handover.groups.emplace_back(*most > counts[i] ? most - counts.begin() : i);
      if (counts.size() > 1 && is_nonzero(from.groups[group], "weight_decay") !=
                                   is_nonzero(to.groups[i], "weight_decay")) {
        throw invalid_argument(
            "--resume needs the same parameter groups, but group {} of {} has weight decay on one "
            "side only. List the groups in the same order",
            i, in_quotes(to.name));
      }
    }
    return handover;
  }

  Handover::Parameter carried_state(const Pair& pair, const Parameter& parameter,
                                    const Decision& decision, const Plan& plan) {
    std::vector<const Entry*> slots = source_slots_[decision.source->name];
    for (const Entry* tied : plan.source.tied_to(*decision.source)) {
      if (slots.empty()) slots = source_slots_[tied->name];
    }
    std::erase_if(
        slots, [&](const Entry* slot) { return owners_.at(slot->origin.string()).pair != &pair; });
    if (slots.empty()) return {};

    Handover::Parameter state{owners_.at(slots[0]->origin.string()).parameter};
    for (const Entry* slot : slots) {
      const std::string name =
          child_of(parameter.state_name, slot->slot, plan.target.traits().separator);
      Shape shape = slot->tensor.shape();
      if (shape == decision.source->tensor.shape()) {
        shape = decision.target->tensor.shape();
      } else if (!shape.empty() && decision.status == GraftStatus::resized) {
        throw unimplemented(
            "--resume cannot resize {}, as it has another shape than its weight, {}",
            in_quotes(slot->name), to_string(shape));
      }
      const Entry* own = target_.checkpoint.find(name);
      const bool has_own = own != nullptr && own->tensor.shape() == shape;
      const Tensor initial = has_own ? own->tensor : Tensor::spec(slot->tensor.dtype(), shape);
      add_slot(state, name, initial, decision.target->name, slot->slot);
    }
    return state;
  }

  void add_slot(Handover::Parameter& state, const std::string& name, const Tensor& tensor,
                const std::string& weight, const std::string& key) {
    state.slots.push_back(key);
    entries_.push_back({.name = name,
                        .tensor = tensor,
                        .role = Role::slot,
                        .variable = weight,
                        .slot = key,
                        .origin = name});
  }

  TrainingRun source_;
  TrainingRun target_;
  Handover handover_;
  std::vector<Pair> pairs_;
  /// The items that are carried, by their names in the source and in the target.
  std::vector<std::string> taken_;
  std::vector<std::string> replaced_;
  /// By the origin of each of the source's slots.
  std::unordered_map<std::string, Owner> owners_;
  /// By the name of their weight, after the edits.
  std::unordered_map<std::string, std::vector<const Entry*>> source_slots_;
  std::vector<Entry> entries_;
  std::vector<std::string> fresh_;
  std::vector<const Entry*> linked_by_order_;
  bool assumes_order_ = false;
};

}  // namespace

std::string taken_note(const std::vector<std::string>& names) {
  return "--resume takes from the source: " + some_of(names, 12);
}

ResumedRun prepare_to_resume(const Checkpoint& source, const Checkpoint& target,
                             const GraftOptions& options) {
  const bool has_named_slots = std::ranges::any_of(source.entries(), [](const Entry& entry) {
    return entry.role == Role::slot && !entry.variable.empty();
  });
  std::optional<TrainingState> state = has_named_slots ? std::nullopt : training_state_of(source);
  // For an optimizer that goes by position, a source with nothing to hand over is an error.
  if (!state && (has_live_optimizers(target) || has_positional_optimizer(target))) state.emplace();
  if (!state) return resumed_by_names(apply_edits(source, options.edits, Overflow::fail), target);

  Resumption resumption({source, std::move(*state), "source"},
                        {target, training_state_of(target).value_or(TrainingState()), "target"});
  const Checkpoint linked_source = resumption.linked_source(options);
  const Plan weights(source, apply_edits(linked_source, options.edits, Overflow::fail),
                     resumption.bare_target(), options);
  const Checkpoint linked_target = resumption.linked_target(weights);
  return {weights.source, linked_target, resumption.notes(),
          Treatments(weights).unlike_their_shapes(resumption.linked_by_order())};
}

}  // namespace tensorgraft
