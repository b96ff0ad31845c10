#include "graft/resume.h"

#include <algorithm>
#include <array>
#include <deque>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/torch/optimizer.h"
#include "formats/torch/training.h"
#include "graft/plan.h"

namespace tensorgraft {
namespace {

using pickle::Type;
using pickle::Value;
using torch::Optimizer;
using torch::ProgressItem;
using torch::TorchExtras;
using Kind = ProgressItem::Kind;

constexpr const char* how_to_save =
    "Save it as {'model': model.state_dict(), 'optimizer': optimizer.state_dict()}";

/// A torch training checkpoint, as it was opened.
struct Run {
  Run(const Checkpoint& opened, std::string_view side) : checkpoint(opened) {
    const auto* extras = extras_of<TorchExtras>(checkpoint);
    if (extras != nullptr) items = torch::progress_in(*(tree = &extras->tree()));
    if (std::ranges::count(items, Kind::optimizer, &ProgressItem::kind) == 0) {
      throw invalid_argument("--resume finds no optimizer beside the model in the {}. {}", side,
                             how_to_save)
          .in_file(checkpoint.traits().path);
    }
    const auto is_edited = [&](const torch::Place& place) {
      const Entry* entry = place.tensor ? checkpoint.find(place.name) : nullptr;
      return place.tensor && (entry == nullptr || &entry->tensor.impl() != &place.tensor->impl());
    };
    if (std::ranges::any_of(tree->places, is_edited)) {
      throw invalid_argument("--resume needs the {} as it was opened. Give the edits to graft",
                             side);
    }
  }

  /// The item under the same keys; or else the only one of its kind, if `other` has just one too.
  const ProgressItem* counterpart(const ProgressItem& item, const Run& other) const {
    const auto same = std::ranges::find(items, item.keys, &ProgressItem::keys);
    if (same != items.end() && same->kind == item.kind) return &*same;
    const auto has_one = [&](const Run& run) {
      return std::ranges::count(run.items, item.kind, &ProgressItem::kind) == 1;
    };
    if (item.kind == Kind::other || !has_one(*this) || !has_one(other)) return nullptr;
    return &*std::ranges::find(items, item.kind, &ProgressItem::kind);
  }

  const Checkpoint& checkpoint;
  const torch::ObjectTree* tree = nullptr;
  std::vector<ProgressItem> items;
};

std::vector<Entry> entries_outside(const Checkpoint& checkpoint,
                                   std::span<const std::string> nodes) {
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  std::erase_if(entries, [&](const Entry& entry) {
    return std::ranges::any_of(nodes, [&](const std::string& node) {
      return entry.name == node || below(entry.name, node, torch::separator);
    });
  });
  return entries;
}

/// Whether a group's setting is other than zero. Empty when it has no such number.
std::optional<bool> is_set(Value group, const char* setting) {
  const Value value = group.find(setting).value_or(Value());
  if (value.is(Type::real)) return value.real() != 0;
  if (value.is(Type::integer) || value.is(Type::boolean)) return value.integer() != 0;
  return std::nullopt;
}

/// Each kind of optimizer has its own of these settings.
void require_same_kind(const Optimizer& from, const Optimizer& to) {
  if (from.groups().size() != to.groups().size()) {
    throw invalid_argument(
        "--resume needs the same parameter groups, but {} has {} in the source and {} in the "
        "target",
        in_quotes(to.name()), from.groups().size(), to.groups().size());
  }
  constexpr std::array settings{"betas", "momentum",    "alpha",          "rho",    "lr_decay",
                                "etas",  "beta2_decay", "momentum_decay", "amsgrad"};
  for (const char* setting : from.groups().empty() ? std::span<const char* const>() : settings) {
    if (from.groups()[0].find(setting).has_value() == to.groups()[0].find(setting).has_value())
      continue;
    throw invalid_argument(
        "--resume needs the same kind of optimizer, but {} has the setting {} on one side only",
        in_quotes(to.name()), in_quotes(setting));
  }
  // Adam and AdamW have the same settings, and differ in this one's value.
  constexpr const char* decoupled = "decoupled_weight_decay";
  if (from.groups().empty()) return;
  const std::optional<bool> before = is_set(from.groups()[0], decoupled);
  const std::optional<bool> after = is_set(to.groups()[0], decoupled);
  if (before && after && before != after) {
    throw invalid_argument("--resume needs the same kind of optimizer, but {} differs in {}",
                           in_quotes(to.name()), in_quotes(decoupled));
  }
}

class Resumption {
 public:
  Resumption(const Checkpoint& source, const Checkpoint& target)
      : source_(source, "source"), target_(target, "target") {
    progress_->source = source.traits().extras;
    for (const ProgressItem& item : source_.items) pair(item);
  }

  /// With each slot named after its weight, so that edits treat the two alike.
  Checkpoint linked_source() {
    const Checkpoint& source = source_.checkpoint;
    std::vector<Entry> entries = entries_outside(source, taken_);
    for (Pair& pair : pairs_) {
      if (!pair.from.link_by_names() && pair.from.has_state()) {
        pair.from.link_by_shapes();
        assumes_order_ = true;
      }
      for (const Optimizer::Parameter& parameter : pair.from.parameters()) {
        for_each_slot(source, parameter, [&](const std::string& key, const Entry& slot) {
          states_.emplace(slot.origin.string(),
                          State{&pair, parameter.state.value_or(Value()), parameter.group});
          entries.push_back({.name = formatted("{}/{}", parameter.weight, key),
                             .tensor = slot.tensor,
                             .role = Role::slot,
                             .variable = parameter.weight,
                             .slot = key,
                             .origin = slot.origin});
        });
      }
    }
    return Checkpoint(std::move(entries), source.traits());
  }

  Checkpoint bare_target() const {
    return Checkpoint(entries_outside(target_.checkpoint, replaced_), target_.checkpoint.traits());
  }

  /// `plan` pairs the weights of the edited source and the bare target.
  Checkpoint linked_target(const Plan& plan) {
    for (const Entry& entry : plan.source.entries()) {
      if (states_.contains(entry.origin.string())) source_slots_[entry.variable].push_back(&entry);
    }
    entries_.assign(plan.target.all_entries().begin(), plan.target.all_entries().end());
    for (Pair& pair : pairs_) {
      link_target(pair, plan);
      fill_in(pair, plan);
    }
    Traits traits = plan.target.traits();
    traits.extras = extras_of<TorchExtras>(plan.target)->with_progress(progress_);
    return Checkpoint(std::move(entries_), std::move(traits));
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> notes{"--resume takes from the source: " + some_of(taken_, 12)};
    if (assumes_order_) {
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
    Optimizer from;
    Optimizer to;
    /// The state dict to write, still empty.
    Value result;
  };
  struct State {
    const Pair* pair;
    Value dict;
    std::size_t group;
  };

  void pair(const ProgressItem& item) {
    const ProgressItem* other = target_.counterpart(item, source_);
    // A tensor that both sides have is grafted like any other.
    if (source_.checkpoint.find(item.name()) != nullptr && other != nullptr) return;
    ProgressItem carried{other != nullptr ? other->keys : item.keys, item.kind, item.value};
    taken_.push_back(item.name());
    replaced_.push_back(carried.name());
    if (item.kind == Kind::optimizer) {
      if (other == nullptr || other->value.is_sequence() != item.value.is_sequence() ||
          (item.value.is_sequence() && other->value.items().size() != item.value.items().size())) {
        throw invalid_argument("--resume finds no place in the target for {}",
                               in_quotes(item.name()));
      }
      carried.value = pair_optimizers(item.name(), item.value, other->name(), other->value);
    }
    progress_->items.push_back(std::move(carried));
  }

  /// Lightning keeps a list of them.
  Value pair_optimizers(const std::string& from_name, Value from, const std::string& to_name,
                        Value to) {
    pickle::Document& document = progress_->document;
    if (from.is_sequence()) {
      const Value list = document.node(to.type());
      for (std::size_t i = 0; i < from.items().size(); ++i) {
        document.append(list, {pair_optimizers(formatted("{}.{}", from_name, i), from[i],
                                               formatted("{}.{}", to_name, i), to[i])});
      }
      return list;
    }
    pairs_.push_back({{*source_.tree, from_name, from},
                      {*target_.tree, to_name, to},
                      document.node(Type::dict)});
    require_same_kind(pairs_.back().from, pairs_.back().to);
    return pairs_.back().result;
  }

  template <typename Visit>
  static void for_each_slot(const Checkpoint& checkpoint, const Optimizer::Parameter& parameter,
                            const Visit& visit) {
    const Value state = parameter.state.value_or(Value());
    for (std::size_t i = 1; state.has_items() && i < state.items().size(); i += 2) {
      const std::string key = torch::key_text(state, i);
      const Entry* slot = checkpoint.find(child_of(parameter.state_name, key, torch::separator));
      if (slot != nullptr) visit(key, *slot);
    }
  }

  void link_target(Pair& pair, const Plan& plan) {
    if (pair.to.link_by_names() || !pair.from.has_state()) return;
    assumes_order_ = true;
    if (pair.to.has_state()) return pair.to.link_by_shapes();
    const Optimizer::Membership in_source = pair.from.membership();
    Optimizer::Membership before;
    for (const Decision& decision : plan.decisions) {
      // An excluded weight has no source, but is likely to be where its same_name was.
      const Entry* source =
          decision.source != nullptr ? decision.source : plan.source.find(decision.target->name);
      const auto known =
          source != nullptr ? in_source.find(source->origin.string()) : in_source.end();
      if (known != in_source.end()) before.emplace(decision.target->name, known->second);
    }
    pair.to.link_like(before);
  }

  void fill_in(const Pair& pair, const Plan& plan) {
    pickle::Document& document = progress_->document;
    const Value states = document.node(Type::dict);
    came_from_.assign(pair.to.groups().size(), std::vector<std::size_t>(pair.from.groups().size()));
    for (const Optimizer::Parameter& parameter : pair.to.parameters()) {
      const Entry* weight = plan.target.find(parameter.weight);
      const Decision* decision =
          weight != nullptr ? &plan.decisions[weight - plan.target.all_entries().data()] : nullptr;
      std::optional<Value> state;
      if (decision != nullptr && decision->takes_source())
        state = carried_state(pair, parameter, *decision, plan);
      if (!state && weight != nullptr && pair.from.has_state()) fresh_.push_back(weight->name);
      if (!state) state = own_state(parameter);
      if (state) document.append(states, {parameter.id, *state});
    }
    const Value groups = document.node(Type::list);
    for (std::size_t i = 0; i < pair.to.groups().size(); ++i) {
      const std::vector<std::size_t>& counts = came_from_[i];
      const auto most = std::ranges::max_element(counts);
      const Value from = pair.from.groups()[*most > counts[i] ? most - counts.begin() : i];
      const Value to = pair.to.groups()[i];
      if (counts.size() > 1 && is_set(from, "weight_decay") != is_set(to, "weight_decay")) {
        throw invalid_argument(
            "--resume needs the same parameter groups, but group {} of {} has weight decay on one "
            "side only. List the groups in the same order",
            i, in_quotes(pair.to.name()));
      }
      document.append(groups, {group_of(from, to)});
    }
    document.append(pair.result,
                    {document.text("state"), states, document.text("param_groups"), groups});
  }

  /// The source's settings, such as the learning rate reached, for the target's parameters.
  Value group_of(Value from, Value to) {
    const Value group = progress_->document.node(Type::dict);
    const auto lists_parameters = [](const std::string& key) {
      return key == "params" || key == "param_names";
    };
    for (std::size_t i = 1; i < from.items().size(); i += 2) {
      if (!lists_parameters(torch::key_text(from, i)))
        progress_->document.append(group, {from[i - 1], from[i]});
    }
    for (std::size_t i = 1; i < to.items().size(); i += 2) {
      const std::string key = torch::key_text(to, i);
      if (lists_parameters(key) || (!from.find(key) && !to[i].has_items()))
        progress_->document.append(group, {to[i - 1], to[i]});
    }
    return group;
  }

  std::optional<Value> carried_state(const Pair& pair, const Optimizer::Parameter& parameter,
                                     const Decision& decision, const Plan& plan) {
    std::vector<const Entry*> slots = source_slots_[decision.source->name];
    for (const Entry* tied : plan.source.tied_to(*decision.source)) {
      if (slots.empty()) slots = source_slots_[tied->name];
    }
    std::erase_if(
        slots, [&](const Entry* slot) { return states_.at(slot->origin.string()).pair != &pair; });
    if (slots.empty()) return std::nullopt;
    ++came_from_[parameter.group][states_.at(slots[0]->origin.string()).group];

    std::unordered_map<std::string, Value> tensors;
    for (const Entry* slot : slots) {
      const std::string name = child_of(parameter.state_name, slot->slot, torch::separator);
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
      tensors.emplace(slot->slot, add_slot(name, initial, parameter.weight, slot->slot));
    }
    return with_tensors(states_.at(slots[0]->origin.string()).dict, tensors);
  }

  /// For a weight that brings none: what the target has, if anything.
  std::optional<Value> own_state(const Optimizer::Parameter& parameter) {
    if (!parameter.state) return std::nullopt;
    std::unordered_map<std::string, Value> tensors;
    for_each_slot(target_.checkpoint, parameter, [&](const std::string& key, const Entry& slot) {
      tensors.emplace(key, add_slot(slot.name, slot.tensor, parameter.weight, key));
    });
    return with_tensors(*parameter.state, tensors);
  }

  Value add_slot(const std::string& name, const Tensor& tensor, const std::string& weight,
                 const std::string& key) {
    entries_.push_back({.name = name,
                        .tensor = tensor,
                        .role = Role::slot,
                        .variable = weight,
                        .slot = key,
                        .origin = name});
    return progress_->slots[name] = progress_->document.node(Type::list);
  }

  /// A copy of a parameter's state, with stand-ins for its tensors.
  Value with_tensors(Value state, const std::unordered_map<std::string, Value>& tensors) {
    const Value copy = progress_->document.node(Type::dict, state.items());
    for (std::size_t i = 1; i < copy.items().size(); i += 2) {
      const std::string key = torch::key_text(copy, i);
      if (const auto tensor = tensors.find(key); tensor != tensors.end()) {
        copy.items()[i] = tensor->second;
      } else if (torch::RebuildCall::of(copy[i])) {
        throw invalid_argument("--resume takes a weight's state whole, but an edit drops its {}",
                               in_quotes(key));
      }
    }
    return copy;
  }

  Run source_;
  Run target_;
  std::shared_ptr<torch::Progress> progress_ = std::make_shared<torch::Progress>();
  std::deque<Pair> pairs_;
  /// The items that are carried, by their names in the source and in the target.
  std::vector<std::string> taken_;
  std::vector<std::string> replaced_;
  /// By the origin of each of the source's slots.
  std::unordered_map<std::string, State> states_;
  /// By the name of their weight, after the edits.
  std::unordered_map<std::string, std::vector<const Entry*>> source_slots_;
  /// For each group of the optimizer at hand: how many of its states come from each of the
  /// source's.
  std::vector<std::vector<std::size_t>> came_from_;
  std::vector<Entry> entries_;
  std::vector<std::string> fresh_;
  bool assumes_order_ = false;
};

}  // namespace

std::pair<Checkpoint, Checkpoint> prepare_to_resume(const Checkpoint& source,
                                                    const Checkpoint& target,
                                                    const GraftOptions& options) {
  const bool has_named_slots = std::ranges::any_of(
      source.entries(), [](const Entry& entry) { return !entry.variable.empty(); });
  if (has_named_slots || source.traits().format == "tf")
    return {apply_edits(source, options.edits, Overflow::fail), target};

  Resumption resumption(source, target);
  const Plan weights(apply_edits(resumption.linked_source(), options.edits, Overflow::fail),
                     resumption.bare_target(), options);
  const Checkpoint linked_target = resumption.linked_target(weights);
  Traits traits = weights.source.traits();
  std::ranges::move(resumption.notes(), std::back_inserter(traits.notes));
  const std::span<const Entry> entries = weights.source.all_entries();
  return {Checkpoint({entries.begin(), entries.end()}, std::move(traits)), linked_target};
}

}  // namespace tensorgraft
