#include "embeddings/find/dense.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/facts.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"
#include "embeddings/find/side_tables.h"
#include "embeddings/find/zero_collision.h"
#include "tensor/impl.h"

namespace tensorgraft::embeddings {
namespace {

/// Whether it is a number that the model computes with, and no part of a key-value table.
bool is_numeric_weight(const Entry& entry) {
  const std::string_view place = place_of(entry);
  const std::string_view root = place.substr(0, place.find_first_of("./"));
  const bool is_of_keyed_table = facts_of(entry).length_is_data || TableColumn::parse(entry.name) ||
                                 is_side_table_note(entry.name) || is_collision_state(entry.name);
  return entry.role == Role::weight && !holds_strings(entry.tensor.dtype()) &&
         !facts_of(entry).is_literal && !is_of_keyed_table && !names_optimizer(root) &&
         !(entry.name.ends_with(variable_suffix) &&
           std::ranges::any_of(split(place, '/'), names_metrics));
}

}  // namespace

DenseWeights::DenseWeights(const Checkpoint& checkpoint, std::span<const Variable> variables)
    : checkpoint_(checkpoint), model_node_(weights_node_of(checkpoint)) {
  std::set<const Entry*> slots;
  for (const Variable& variable : variables) {
    if (variable.kind != Variable::Kind::training_state) continue;
    for (const auto& [number, part] : variable.parts) slots.insert(part.values);
  }
  std::vector<const Entry*> weights;
  std::map<std::string_view, int> label_counts;
  for (const Entry& entry : checkpoint.all_entries()) {
    if (!is_numeric_weight(entry) ||
        (slots.contains(&entry) && relation_of(entry) == Relation::none))
      continue;
    weights.push_back(&entry);
    ++label_counts[facts_of(entry).label];
  }
  for (const Entry* entry : weights) {
    const std::string& label = facts_of(*entry).label;
    const bool is_unique =
        !label.empty() && label_counts[label] == 1 && checkpoint.find(label) == nullptr;
    by_name_.emplace(is_unique ? label : entry->name, entry);
  }
}

bool DenseWeights::is_optional(const Entry& entry, const EntryNames& tables) const {
  const auto is_outside = [&](std::string_view name) {
    return !model_node_.empty() && !below(name, model_node_, checkpoint_.traits().separator);
  };
  // If a table lies outside the model's node too, that node is only a part of the model.
  return relation_of(entry) == Relation::average ||
         (is_outside(entry.name) && std::ranges::none_of(tables, is_outside)) ||
         std::ranges::any_of(checkpoint_.tied_to(entry),
                             [&](const Entry* tied) { return tables.contains(tied->name); });
}

std::vector<DenseTensor> DenseWeights::select(std::span<const std::string> globs,
                                              EntryNames& exported,
                                              std::vector<Concern>& concerns) const {
  std::map<std::string_view, const Entry*> taken;
  const auto selects_any = [&](std::string_view glob) {
    return std::ranges::any_of(checkpoint_.all_entries(),
                               [&](const Entry& entry) { return glob_matches(glob, entry); });
  };
  // Each alternative counts as a glob of its own.
  std::vector<std::string> all(globs.begin(), globs.end());
  for (const std::string& glob : globs)
    std::ranges::move(alternatives_of(glob, selects_any), std::back_inserter(all));
  for (const std::string& glob : all) {
    std::map<std::string_view, const Entry*> needed;
    std::map<std::string_view, const Entry*> optional;
    for (const auto& [name, entry] : by_name_) {
      if (glob_matches(glob, *entry) && !exported.contains(entry->name))
        (is_optional(*entry, exported) ? optional : needed).emplace(name, entry);
    }
    // A glob that matches only optional tensors must be meant for them, unless it is a bare `*`.
    if (needed.empty() && glob != "*") needed = std::move(optional);
    if (needed.empty()) {
      require_matches(checkpoint_, {&glob, 1}, "--dense");
      throw not_found(
          "--dense {} matches only tables, optimizer state or tensors that are no numeric weights",
          shell_word(glob));
    }
    taken.merge(needed);
  }

  std::vector<DenseTensor> dense;
  std::vector<std::string> quantized;
  std::vector<std::string> pieces;
  for (const auto& [name, entry] : taken) {
    if (is_quantized(entry->tensor)) {
      quantized.emplace_back(name);
      continue;
    }
    require_values(checkpoint_, *entry);
    if (facts_of(*entry).is_piece) pieces.emplace_back(name);
    dense.push_back({std::string(name), entry->tensor});
    exported.insert(entry->name);
  }
  if (!quantized.empty()) {
    concerns.push_back({{"companion", std::move(quantized),
                         "these weights are quantized, so the export would lack them"},
                        {dequantize_option()},
                        "the readers do not need them"});
  }
  if (!pieces.empty()) {
    concerns.push_back({.check = {"piece", std::move(pieces),
                                  "these weights are one rank's pieces of larger tensors. For the "
                                  "whole model, give the folder that has the files of all ranks"},
                        .when_accepted = "one rank's pieces are what the readers want"});
  }
  return dense;
}

const Entry* DenseWeights::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() && !is_quantized(found->second->tensor) ? found->second : nullptr;
}

}  // namespace tensorgraft::embeddings
