#include "edit/results.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "edit/companions.h"
#include "edit/positional_state.h"

namespace tensorgraft {
namespace {

using ResultsByName = std::unordered_map<std::string_view, Entry*>;

Concern untied_against_config() {
  return {{"config",
           {},
           "these were one tensor and now differ, but the config's model ties them, so a loader "
           "would give all the same values"},
          {},
          "you will load them into a model that keeps them apart"};
}

/// Gives each tensor that the names of a tie now have a tie of its own.
void split_ties(Editor& editor, const ResultsByName& results) {
  struct Parts {
    /// By the new tensor, or by null for the old one.
    std::map<const TensorImpl*, std::uint32_t> ties;
    /// Of all names but the output layer's.
    std::set<const TensorImpl*> inner_tensors;
    std::vector<std::string> names;
  };
  std::map<std::uint32_t, Parts> by_old_tie;
  std::uint32_t last_tie = editor.last_tie();
  for (const Entry& entry : editor.entries()) {
    if (entry.tie == 0) continue;
    const auto result = results.find(entry.name);
    const TensorImpl* tensor = result != results.end() ? &result->second->tensor.impl() : nullptr;
    Parts& parts = by_old_tie[entry.tie];
    const std::uint32_t tie = parts.ties.try_emplace(tensor, ++last_tie).first->second;
    if (tensor != nullptr) result->second->tie = tie;
    if (!names_output_layer(entry.name)) parts.inner_tensors.insert(tensor);
    parts.names.push_back(entry.name);
  }
  // A config has one flag for all ties, which goes off with that of the output layer. T5's tables
  // are one module all the same.
  const SettingsPtr& settings = editor.traits().settings;
  const auto frees_head = [](const auto& old) {
    return old.second.ties.size() > old.second.inner_tensors.size();
  };
  const bool stay_tied = settings && (std::ranges::none_of(by_old_tie, frees_head) ||
                                      contains(settings->model_type, "t5"));
  for (const auto& [tie, parts] : by_old_tie) {
    if (parts.ties.size() == 1) continue;
    editor.note("these are no longer tied, as their values now differ: " + some_of(parts.names));
    if (parts.inner_tensors.size() < 2 || !stay_tied) continue;
    for (const std::string& name : parts.names)
      editor.concerns().raise(untied_against_config(), name);
  }
}

/// A slot cannot be worked out for another shape.
void require_fitting_slots(Editor& editor, const ResultsByName& results) {
  std::vector<PositionalState::Change> changes;
  std::unordered_set<std::string_view> reshaped;
  for (const Entry& entry : editor.entries()) {
    const auto result = results.find(entry.name);
    if (result == results.end() || result->second->tensor.shape() == entry.tensor.shape()) continue;
    changes.push_back({static_cast<std::size_t>(&entry - editor.entries().data()), false});
    reshaped.insert(entry.name);
  }
  if (changes.empty()) return;
  for (const Entry& entry : editor.entries()) {
    if (!reshaped.contains(leader_of(entry))) continue;
    throw invalid_argument("{} cannot follow {} to another shape. {}", in_quotes(entry.name),
                           in_quotes(entry.variable), hint_to_drop_slots);
  }
  PositionalState(editor).follow(changes);
}

}  // namespace

void store_results(Editor& editor, std::vector<Entry> results) {
  ResultsByName by_name;
  for (Entry& result : results) {
    if (!by_name.emplace(result.name, &result).second)
      throw invalid_argument("two results would be named {}", in_quotes(result.name));
  }
  require_fitting_slots(editor, by_name);
  split_ties(editor, by_name);
  std::vector<Editor::Replacement> replacements;
  for (std::size_t position = 0; position < editor.entries().size(); ++position) {
    if (const auto result = by_name.extract(editor.entries()[position].name))
      replacements.push_back({position, {*result.mapped()}, result.mapped()->name});
  }
  std::vector<Entry> added;
  for (const Entry& result : results) {
    if (by_name.contains(result.name)) added.push_back(result);
  }
  editor.substitute(std::move(replacements));
  if (!added.empty()) editor.add(std::move(added));
}

void tie_implied_names(std::span<const Entry> entries, std::vector<Entry>& results) {
  std::unordered_map<std::uint32_t, std::size_t> by_tie;
  std::unordered_set<std::string> has_result;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].tie == 0) continue;
    has_result.insert(results[i].name);
    if (!results[i].implied) by_tie.emplace(results[i].tie, i);
  }
  for (const Entry& entry : entries) {
    if (entry.implied && by_tie.contains(entry.tie) && !has_result.contains(entry.name))
      results.push_back(sharing(entry, results[by_tie.at(entry.tie)]));
  }
}

Entry sharing(Entry name, const Entry& result) {
  name.tensor = result.tensor;
  name.lineage = result.lineage;
  name.partitions = result.partitions;
  change_facts(name, [&](Facts& facts) { facts.axes = facts_of(result).axes; });
  return name;
}

}  // namespace tensorgraft
