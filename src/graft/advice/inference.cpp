#include "graft/advice/inference.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/text.h"
#include "checkpoint/labels.h"
#include "checkpoint/naming.h"
#include "graft/globs.h"
#include "match/layout/positions.h"
#include "tensor/kinds.h"

namespace tensorgraft {
namespace {

Checkpoint without_entries(const Checkpoint& checkpoint,
                           const std::unordered_set<const Entry*>& left_out) {
  if (left_out.empty()) return checkpoint;
  std::vector<Entry> entries;
  for (const Entry& entry : checkpoint.all_entries()) {
    if (!left_out.contains(&entry)) entries.push_back(entry);
  }
  return Checkpoint(std::move(entries), checkpoint.traits());
}

/// The numbered stacks that have other members on each side.
std::unordered_set<std::string_view> unlike_stacks(const Checkpoint& source,
                                                   const Checkpoint& target) {
  std::unordered_map<std::string_view, std::pair<std::string_view, int>> sides_of_layer;
  for (const auto& [checkpoint, side] : {std::pair(&source, 1), std::pair(&target, 2)}) {
    for (const Entry& entry : checkpoint->entries()) {
      if (entry.role != Role::weight) continue;
      for_each_stack(entry.name, [&, side = side](std::string_view stack, std::string_view layer) {
        sides_of_layer.try_emplace(layer, stack, 0).first->second.second |= side;
      });
    }
  }
  std::unordered_set<std::string_view> stacks;
  for (const auto& [layer, sides] : sides_of_layer) {
    if (sides.second != 3) stacks.insert(sides.first);
  }
  return stacks;
}

/// To the matcher, layers of one name and other sizes suggest unrelated models. A graft has its own
/// ways with sizes, so the matcher sees such a layer at its new size, unless its number may have
/// shifted. For the same reason it sees each key-value table in the target's parts.
Checkpoint at_target_sizes(const Checkpoint& source, const Checkpoint& target) {
  const Counterparts by_label = pair_by_labels(source, target);
  std::unordered_map<const Entry*, const Entry*> resized;
  std::map<std::string, std::vector<const Entry*>> tables;
  for (const Entry& entry : target.entries()) {
    const auto labelled = by_label.find(&entry);
    const Entry* from = labelled != by_label.end() ? labelled->second : source.find(entry.name);
    if (const std::optional<TableColumn> column = TableColumn::parse(entry.name)) {
      tables[column->table].push_back(&entry);
    } else if (from != nullptr && from->tensor.shape().size() == entry.tensor.shape().size() &&
               !std::ranges::is_permutation(from->tensor.shape(), entry.tensor.shape()) &&
               !matching::stated_interpolation(source, *from, target, entry)) {
      resized.emplace(from, &entry);
    }
  }
  if (resized.empty() && tables.empty()) return source;

  const std::unordered_set<std::string_view> shifted = unlike_stacks(source, target);
  std::vector<Entry> entries;
  for (const Entry& entry : source.all_entries()) {
    const std::optional<TableColumn> column = TableColumn::parse(entry.name);
    if (const auto table = column ? tables.find(column->table) : tables.end();
        table != tables.end()) {
      for (const Entry* part : std::exchange(table->second, {})) entries.push_back(*part);
      continue;
    }
    Entry& copy = entries.emplace_back(entry);
    const auto wanted = resized.find(entry.tie != 0 ? source.tied_to(entry).front() : &entry);
    if (wanted == resized.end()) continue;
    bool may_have_shifted = false;
    for_each_stack(entry.name, [&](std::string_view stack, std::string_view /*layer*/) {
      may_have_shifted |= shifted.contains(stack);
    });
    if (may_have_shifted && chosen_label(entry).empty()) continue;
    copy.tensor = zeros(wanted->second->tensor.dtype(), wanted->second->tensor.shape());
    copy.partitions.clear();
    copy.lineage = nullptr;
  }
  return Checkpoint(std::move(entries), source.traits());
}

}  // namespace

Inference::Inference(const Checkpoint& source, const Checkpoint& target,
                     const MatchOptions& options)
    : match_(at_target_sizes(source, target), target, options), source_(source) {
  for (MatchedPair& pair : match_.pairs())
    pairs_.try_emplace(pair.target).first->second = std::move(pair);
  for (const auto& [targets, sources, edits, doubt, when] : match_.candidates()) {
    for (std::size_t i = 0; i < targets.size(); ++i)
      candidates_[targets[i]].push_back(sources[i * sources.size() / targets.size()]);
  }
}

const MatchedPair* Inference::pair_for(const Entry& target) const {
  const auto found = pairs_.find(target.name);
  return found != pairs_.end() ? &found->second : nullptr;
}

std::span<const std::string> Inference::candidates_for(const Entry& target) const {
  const auto found = candidates_.find(target.name);
  return found != candidates_.end() ? found->second : std::span<const std::string>();
}

std::vector<Choice::Option> Inference::other_layouts() const {
  constexpr std::size_t most_layouts = 16;
  std::vector<std::vector<MatchChoice::Option>> combinations(1);
  for (const MatchChoice& choice : match_.choices()) {
    for (const auto& others : std::vector(combinations)) {
      for (const MatchChoice::Option& option : choice.options) {
        if (others.empty() || combinations.size() <= most_layouts)
          combinations.emplace_back(others).push_back(option);
      }
    }
  }
  std::vector<Choice::Option> options;
  for (const auto& combination : std::span(combinations).subspan(1)) {
    std::vector<std::string> conditions;
    for (const MatchChoice::Option& option : combination) conditions.push_back(option.when);
    options.push_back({flags_of(match_.edits_with(combination)), joined(conditions, "; and ")});
  }
  return options;
}

std::vector<std::string> Inference::shown(std::span<const std::string> names) const {
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    const Entry* entry = source_.find(name);
    shown.push_back(entry != nullptr ? shown_name(*entry) : name);
  }
  return shown;
}

std::vector<Edit> without_resizes(std::span<const Edit> edits) {
  std::vector<Edit> others;
  std::ranges::remove_copy_if(edits, std::back_inserter(others), is_resize);
  return others;
}

Inference infer_for(const Plan& plan, const GraftOptions& options) {
  std::unordered_set<const Entry*> sources;
  std::unordered_set<const Entry*> targets;
  const auto is_mapped = [&](const Decision& one) {
    return !options.map.empty() && one.source != nullptr && one.source->name != one.target->name;
  };
  for (const Decision& decision : plan.decisions) {
    if (!is_mapped(decision)) continue;
    targets.insert(decision.target);
    sources.insert(plan.unoriented.find(decision.source->name));
  }
  // A mapped source may also serve the target of its own name.
  for (const Decision& decision : plan.decisions) {
    if (!is_mapped(decision) && decision.source != nullptr)
      sources.erase(plan.unoriented.find(decision.source->name));
  }
  return {without_entries(plan.unoriented, sources),
          without_entries(plan.target, targets),
          {.use_values = false, .fold = false}};
}

}  // namespace tensorgraft
