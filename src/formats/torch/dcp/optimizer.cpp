#include "formats/torch/dcp/optimizer.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/optimizer_link.h"

namespace tensorgraft::torch {
namespace {

struct KeyedSlot {
  Entry* entry;
  std::string_view key;
  std::string_view slot;
};

/// By `OPTIMIZER.state.`
using KeyedStates = std::map<std::string_view, std::vector<KeyedSlot>>;

KeyedStates keyed_states(std::span<Entry> entries, const DistributedExtras& extras) {
  KeyedStates states;
  for (Entry& entry : entries) {
    const std::string_view name = entry.name;
    const std::size_t start = start_of_state_key(name);
    if (start == std::string_view::npos) continue;
    // Only the nesting shows where the key ends if the slot has dots too, as TorchRec's have.
    const std::size_t nested = extras.container_of(name).size();
    const std::size_t end = nested > start ? nested : name.rfind(separator);
    if (end > start)
      states[name.substr(0, start)].push_back(
          {&entry, name.substr(start, end - start), name.substr(end + 1)});
  }
  std::erase_if(states, [](const KeyedStates::value_type& state) {
    const auto is_slot = [](const KeyedSlot& slot) { return slot.entry->role == Role::slot; };
    return std::ranges::none_of(state.second, is_slot);
  });
  return states;
}

/// Whether each axis is the weight's or is summed over, as in Adafactor's and row-wise Adagrad's.
bool may_be_state_of(const Shape& slot, const Shape& weight) {
  return slot.size() != weight.size() ||
         std::ranges::equal(slot, weight, [](auto a, auto b) { return a == b || a == 1; });
}

using WeightsByName = std::unordered_map<std::string_view, const Entry*>;

/// What the names of the optimizer's weights have before their keys, such as "model.".
std::optional<std::string> model_of(std::span<const KeyedSlot> slots,
                                    const WeightsByName& weights) {
  std::vector<std::string> models;
  bool is_trained = false;
  for (const auto& [name, weight] : weights) {
    if (!name.ends_with(slots[0].key)) continue;
    std::string model(name.substr(0, name.size() - slots[0].key.size()));
    const auto has_its_weight = [&](const KeyedSlot& slot) {
      const auto own = weights.find(model + std::string(slot.key));
      // A number is a position in the optimizer, and no name.
      return own != weights.end() && !parse_unsigned(slot.key) &&
             may_be_state_of(slot.entry->tensor.shape(), own->second->tensor.shape());
    };
    if ((!model.empty() && !model.ends_with(separator)) ||
        !std::ranges::all_of(slots, has_its_weight))
      continue;
    // A copy, such as a moving average, has the same keys as the model.
    if (may_be_trained(*weight) && !std::exchange(is_trained, true)) models.clear();
    if (may_be_trained(*weight) == is_trained) models.push_back(std::move(model));
  }
  return models.size() == 1 ? std::optional(models[0]) : std::nullopt;
}

/// Whether edits have changed what the weight is called within its model, which was `key`.
bool has_new_key(const Entry& weight, std::string_view key) {
  const std::string_view old_name = weight.origin.view();
  const bool is_in_model =
      weight.name.starts_with(old_name.substr(0, old_name.size() - key.size()));
  return is_in_model ? weight.name != old_name : !weight.name.ends_with(key);
}

}  // namespace

std::optional<GroupSetting> GroupSetting::parse(std::string_view name) {
  constexpr std::string_view mark = "param_groups.";
  const std::size_t at = name.find(mark);
  if (at == std::string_view::npos || (at > 0 && name[at - 1] != separator)) return std::nullopt;
  const std::string_view rest = name.substr(at + mark.size());
  return GroupSetting{name.substr(0, at + mark.size() - 1), parent_of(rest, separator),
                      last_segment(rest, separator)};
}

bool lists_parameters(const DistributedExtras& extras) {
  return std::ranges::any_of(extras.stored_values, [](const DistributedExtras::StoredValue& value) {
    const std::optional<GroupSetting> setting = GroupSetting::parse(value.name);
    return setting && setting->lists_parameters();
  });
}

void link_slots(std::span<Entry> entries, const DistributedExtras& extras) {
  const KeyedStates states = keyed_states(entries, extras);
  if (states.empty()) return;
  WeightsByName weights;
  for (const Entry& entry : entries) {
    if (entry.role == Role::weight) weights.emplace(entry.name, &entry);
  }
  for (const auto& [node, slots] : states) {
    const std::optional<std::string> model = model_of(slots, weights);
    if (!model) continue;
    for (const auto& [entry, key, slot] : slots) {
      entry->role = Role::slot;
      entry->variable = *model + std::string(key);
      entry->slot = slot;
    }
  }
}

void check_renamed_weights(const Checkpoint& checkpoint, std::vector<Concern>& concerns) {
  std::set<std::string_view> keys;
  for (const Entry& entry : checkpoint.entries()) {
    const std::string_view saved = entry.origin.view();
    const std::size_t start = start_of_state_key(saved);
    if (entry.role != Role::slot || start == std::string_view::npos) continue;
    const std::size_t end =
        entry.slot.empty() ? saved.rfind(separator) : saved.rfind(separator + entry.slot);
    if (end > start) keys.insert(saved.substr(start, end - start));
  }
  std::vector<std::string> renamed;
  for (const Entry& entry : checkpoint.entries()) {
    std::string_view key = entry.origin.view();
    while (!keys.contains(key) && contains(key, ".")) key.remove_prefix(key.find(separator) + 1);
    if (may_be_trained(entry) && keys.contains(key) && has_new_key(entry, key))
      renamed.push_back(entry.name);
  }
  if (renamed.empty()) return;
  concerns.push_back({{"optimizer", std::move(renamed),
                       "the optimizer's groups would still know these by their old names. Graft "
                       "into a checkpoint of the renamed model, or rename in a .pt file"},
                      {{{"--drop-optimizer"}, "the optimizer may start afresh"}},
                      "its state will not be used"});
}

}  // namespace tensorgraft::torch
