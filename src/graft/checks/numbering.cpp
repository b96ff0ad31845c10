#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/hash_index.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/labels.h"
#include "checkpoint/naming.h"
#include "graft/checks/checks.h"
#include "graft/globs.h"
#include "match/model/numbered.h"

namespace tensorgraft {
namespace {

/// One weight of either side, and what becomes of it.
struct NumberedWeight {
  enum class Fate : std::uint8_t {
    same_number,  ///< Restored, under the numbers that it had.
    decided,      ///< Paired or kept by the user, a label or the match.
    misfit,       ///< Paired, but not restored.
    alone,        ///< The other side has nothing for it.
  };

  const Entry* entry;
  Fate fate;

  std::string_view name() const { return variable_path(place_of(*entry)); }
};
using Fate = NumberedWeight::Fate;

/// Layers whose names differ only in a number.
struct LayerStack {
  struct Member {
    std::vector<const NumberedWeight*> weights;
    /// Equal for layers with the same tensors.
    std::uint64_t signature = 0;

    bool has(Fate fate) const {
      return std::ranges::count(weights, fate, &NumberedWeight::fate) > 0;
    }
    bool is_loose() const { return !has(Fate::same_number) && !has(Fate::decided); }
  };

  /// The layers that are left over, if one of them could as well be a layer that is restored.
  std::vector<std::string_view> doubtful_layers() const {
    std::set<std::uint64_t> restored;
    bool has_other_count = false;
    for (const auto& [name, member] : members) {
      if (member.has(Fate::same_number)) restored.insert(member.signature);
      has_other_count |= member.is_loose() && !member.has(Fate::misfit);
    }
    std::vector<std::string_view> doubtful;
    for (const auto& [name, member] : members) {
      if (has_other_count && !is_renumbered && member.is_loose() &&
          restored.contains(member.signature))
        doubtful.push_back(name);
    }
    return doubtful;
  }

  std::map<std::string_view, Member, decltype(&natural_less)> members{natural_less};
  bool is_renumbered = false;
};

/// The stacks in which some layer has nothing on the other side.
std::map<std::string_view, LayerStack> uneven_stacks(
    const std::vector<NumberedWeight>& weights,
    const std::unordered_set<const Entry*>& renumbered) {
  std::map<std::string_view, LayerStack> stacks;
  for (const NumberedWeight& weight : weights) {
    if (weight.fate == Fate::alone)
      for_each_stack(weight.name(),
                     [&](std::string_view stack, std::string_view) { stacks[stack]; });
  }
  for (const NumberedWeight& weight : weights) {
    for_each_stack(weight.name(), [&](std::string_view name, std::string_view layer) {
      const auto stack = stacks.find(name);
      if (stack == stacks.end()) return;
      LayerStack::Member& member = stack->second.members[layer];
      member.weights.push_back(&weight);
      std::uint64_t hash = hash_of(weight.name().substr(layer.size()));
      for (const std::int64_t size : weight.entry->tensor.shape())
        hash = matching::mixed(hash, size);
      member.signature += hash;
      // An edit that gave a layer another number has said where the layers go.
      const std::string_view number = split_trailing_number(layer).second;
      if (renumbered.contains(weight.entry) && !number.empty()) stack->second.is_renumbered = true;
    });
  }
  return stacks;
}

class NumberingCheck {
 public:
  NumberingCheck(const Plan& plan, Auditor& auditor) : plan_(plan), auditor_(auditor) {
    for (const Decision* decision : plan.listed) {
      const Entry& target = *decision->target;
      if (target.role != Role::weight || !leader_of(target).empty() ||
          !chosen_label(target).empty() || TableColumn::parse(target.name))
        continue;
      const Fate fate = fate_of(*decision);
      targets_.push_back({&target, fate});
      if (decision->counterpart != nullptr)
        sources_.push_back({decision->counterpart, decision->takes_source() ? fate : Fate::misfit});
    }
    for (const Entry* entry : plan.unplaced) {
      if (chosen_label(*entry).empty() && !TableColumn::parse(entry->name))
        sources_.push_back({entry, Fate::alone});
    }
  }

  void check_new_layers() {
    for (const auto& [name, stack] : uneven_stacks(targets_, renumbered_)) {
      Decisions loose;
      for (const std::string_view layer : stack.doubtful_layers()) {
        for (const NumberedWeight* weight : stack.members.at(layer).weights)
          loose.push_back(&plan_.decision_on(*weight->entry));
      }
      if (loose.empty()) continue;
      std::vector<Choice::Option> options{exclusion(plan_, loose, "the new layers come last")};
      Decisions outputs = loose;
      std::erase_if(outputs, [&](const Decision* one) { return !ends_a_branch(*one->target); });
      if (outputs.empty()) outputs = last_layers_of(stack);
      if (!outputs.empty()) {
        options.push_back(
            {options[0].flags + flags_for("--zero", outputs, plan_),
             "they come last and are residual blocks, which should add nothing at first"});
      }
      auditor_.add({"layer", target_names(loose),
                    "these layers are new, but they look like restored ones, whose numbers may "
                    "have shifted"},
                   {.question = "where were the layers added? If not at the end, renumber the old "
                                "ones with --move or --map",
                    .options = std::move(options)});
    }
  }

  void check_dropped_layers() {
    for (const auto& [name, stack] : uneven_stacks(sources_, renumbered_)) {
      std::vector<std::string> names;
      for (const std::string_view layer : stack.doubtful_layers()) {
        for (const NumberedWeight* weight : stack.members.at(layer).weights)
          names.push_back(weight->entry->name);
      }
      if (names.empty()) continue;
      std::vector<Choice::Option> options{
          {{accept_flag("layer")}, "the first layers stay, and the last ones go"}};
      if (Choice::Option spaced = evenly_spaced(stack); !spaced.flags.empty())
        options.push_back(std::move(spaced));
      auditor_.add(
          {"layer", std::move(names),
           "the target has fewer layers, and these look like the ones that it takes"},
          {.question = "which layers stay? For others than these, give --drop and --move, or --map",
           .options = std::move(options)});
    }
  }

 private:
  Fate fate_of(const Decision& decision) {
    if (decision.cause == Cause::requested) return Fate::decided;
    if (!decision.takes_source()) return decision.source != nullptr ? Fate::misfit : Fate::alone;
    const Entry& source = *decision.source;
    // A rename may add numbers or drop some, and still keep the layer's.
    const std::vector<std::string_view> before = matching::numbers_in(source.origin.view());
    const std::vector<std::string_view> after = matching::numbers_in(source.name);
    const bool keeps_number =
        before.empty() || after.empty() || std::ranges::count(before, after[0]) > 0;
    if (decision.is_mapped || !keeps_number) renumbered_.insert({decision.target, &source});
    return decision.is_mapped || !keeps_number ? Fate::decided : Fate::same_number;
  }

  bool ends_a_branch(const Entry& entry) const {
    const matching::Layer* layer = plan_.target_layers().layer_of(entry);
    return layer != nullptr && plan_.target_layers().is_matrix(*layer->main().entry) &&
           plan_.target_layers().is(entry, matching::is::output | matching::is::down);
  }

  /// The last layer of each new block that gives as many units as it takes.
  Decisions last_layers_of(const LayerStack& stack) const {
    const Layers& layers = plan_.target_layers();
    Decisions last;
    for (const std::string_view block : stack.doubtful_layers()) {
      std::vector<const Entry*> matrices;
      for (const NumberedWeight* weight : stack.members.at(block).weights) {
        if (layers.is_matrix(*weight->entry)) matrices.push_back(weight->entry);
      }
      if (!layers.keeps_definition_order()) std::ranges::sort(matrices, natural_less, &Entry::name);
      if (matrices.empty() || layers.size_for(*matrices.front(), AxisUse::input) !=
                                  layers.size_for(*matrices.back(), AxisUse::output))
        return {};
      for (const NumberedWeight* weight : stack.members.at(block).weights) {
        if (layers.layer_of(*weight->entry) == layers.layer_of(*matrices.back()))
          last.push_back(&plan_.decision_on(*weight->entry));
      }
    }
    return last;
  }

  /// As a student takes every second layer of its teacher. Empty unless the counts divide.
  Choice::Option evenly_spaced(const LayerStack& stack) const {
    const std::size_t kept = std::ranges::count_if(
        stack.members, [](const auto& member) { return !member.second.is_loose(); });
    const std::size_t step = stack.members.size() / kept;
    const Entry& first = *stack.members.begin()->second.weights[0]->entry;
    if (kept < 2 || stack.members.size() % kept != 0 || !facts_of(first).place.empty()) return {};
    std::vector<std::string> layers;
    for (const auto& [name, member] : stack.members) layers.emplace_back(name);
    Choice::Option option{{}, formatted("one layer in {} stays, from the first on", step)};
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (i % step != 0)
        option.flags.push_back("--drop " + shell_word(child_of(escape_glob(layers[i]), "*",
                                                               plan_.source.traits().separator)));
    }
    for (std::size_t i = 1; i < kept; ++i)
      option.flags.push_back(
          formatted("--move {} {}", shell_word(layers[i * step]), shell_word(layers[i])));
    return option;
  }

  const Plan& plan_;
  Auditor& auditor_;
  std::vector<NumberedWeight> targets_;
  std::vector<NumberedWeight> sources_;
  std::unordered_set<const Entry*> renumbered_;
};

/// Keras layers that have only their position in common: their names differ, or their serial
/// numbers are those of each other's neighbours.
void check_labels(const Plan& plan, Auditor& auditor) {
  std::array<std::unordered_set<std::string_view>, 2> labels;
  for (const Decision* weight : plan.weights) {
    if (!weight->target->facts) continue;
    labels[0].insert(facts_of(*weight->source).label);
    labels[1].insert(facts_of(*weight->target).label);
  }
  Decisions doubtful;
  for (const Decision* weight : plan.weights) {
    const std::string& from = facts_of(*weight->source).label;
    const std::string& to = facts_of(*weight->target).label;
    if (from.empty() || to.empty() || from == to || weight->is_mapped || !weight->takes_source())
      continue;
    const bool has_moved = place_of(*weight->source) != place_of(*weight->target);
    if (have_other_labels(*weight->source, *weight->target) ||
        (labels[0] == labels[1] && !has_moved))
      doubtful.push_back(weight);
  }
  const auto layer_of = [](const Decision* one) {
    return std::string(parent_of(facts_of(*one->target).label, '/'));
  };
  for (const Decisions& layer : group_by(doubtful, layer_of)) {
    const std::string_view old_name = parent_of(facts_of(*layer[0]->source).label, '/');
    auditor.add(
        {"layer", target_names(layer),
         formatted("the layer {} has only its position in common with the source's {}",
                   in_quotes(layer_of(layer[0])), in_quotes(old_name))},
        {.question = "is it the same layer? To pair it with a third, list their labels in a --map",
         .options = {{accept_flags_for("layer", layer, plan), "it was only renamed"},
                     exclusion(plan, layer, "it is new")}});
  }
}

/// Tables that have only a serial number in common, since the graphs feed them from other inputs.
void check_inputs(const Plan& plan, Auditor& auditor) {
  const auto use_of = [](const Entry& table, const Entry& fed) {
    std::string use = axis_of(fed, 0).input;
    for (const std::string_view segment : split(table.name, '/'))
      use.append("/").append(without_serial(segment));
    return use;
  };
  std::unordered_set<std::string> old_uses;
  std::unordered_set<std::string> new_uses;
  Decisions refed;
  for (const Decision* weight : plan.weights) {
    const std::string& from = axis_of(*weight->source, 0).input;
    const std::string& to = axis_of(*weight->target, 0).input;
    if (!from.empty() && !to.empty() && from != to && weight->takes_source() && !weight->is_mapped)
      refed.push_back(weight);
  }
  if (refed.empty()) return;
  for (const Entry& entry : plan.source.entries()) old_uses.insert(use_of(entry, entry));
  for (const Entry& entry : plan.target.entries()) new_uses.insert(use_of(entry, entry));
  std::vector<std::string> changes;
  std::erase_if(refed, [&](const Decision* one) {
    return !old_uses.contains(use_of(*one->source, *one->target)) &&
           !new_uses.contains(use_of(*one->target, *one->source));
  });
  for (const Decision* one : refed)
    changes.push_back(axis_of(*one->source, 0).input + " -> " + axis_of(*one->target, 0).input);
  if (refed.empty()) return;
  auditor.add({"layer", target_names(refed),
               "the graphs look these up by other inputs, so their numbers may have shifted: " +
                   some_of(changes)},
              {.question = "are they the same tables? If not, pair them in a --map",
               .options = {{accept_flags_for("layer", refed, plan), "the inputs were renamed"}}});
}

}  // namespace

void check_numbering(const Plan& plan, Auditor& auditor) {
  check_labels(plan, auditor);
  check_inputs(plan, auditor);
  if (plan.unplaced.empty() && plan.count(GraftStatus::missing) == 0) return;
  NumberingCheck check(plan, auditor);
  check.check_new_layers();
  check.check_dropped_layers();
}

}  // namespace tensorgraft
