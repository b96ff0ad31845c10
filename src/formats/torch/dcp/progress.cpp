// What --resume takes from one distributed checkpoint into another, besides tensors.

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/optimizer_link.h"
#include "formats/torch/dcp/optimizer.h"
#include "formats/torch/dcp/values.h"
#include "formats/torch/training.h"

namespace tensorgraft::torch {
namespace {

/// The values of one checkpoint, by what they are to a run.
class RunValues {
 public:
  explicit RunValues(const DistributedExtras& extras) {
    for (const auto& [name, item] : extras.stored_values) {
      by_name_.emplace(name, &item);
      const std::string_view key = last_segment(name, separator);
      if (key == "last_epoch" || key == "_growth_tracker")
        schedulers_.insert(parent_of(name, separator));
      const std::optional<GroupSetting> setting = GroupSetting::parse(name);
      if (!setting) continue;
      settings_[{setting->groups, setting->key}].push_back(&item);
      if (parse_unsigned(setting->group)) numbered_groups_[setting->groups].insert(setting->group);
      std::string_view node = setting->groups;
      while (!node.empty()) around_optimizers_.insert(node = parent_of(node, separator));
    }
    schedulers_.erase("");
  }

  const StoredItem* find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? found->second : nullptr;
  }

  /// The scheduler, the scaler or the counter that a value is or belongs to. Empty for any other.
  std::string_view progress_around(std::string_view name) const {
    std::string_view found;
    for (std::string_view node = name; !node.empty(); node = parent_of(node, separator)) {
      const std::string_view parent = parent_of(node, separator);
      const bool may_count = parent.empty() || around_optimizers_.contains(parent) ||
                             keeps_counters(last_segment(parent, separator));
      const pickle::Value kind = node == name ? pickle::Value() : dict_;
      if (schedulers_.contains(node) ||
          (may_count && is_training_state(last_segment(node, separator), kind)))
        found = node;
    }
    return found;
  }

  /// The setting for a parameter that this optimizer lacks: the value that all its parameters have,
  /// or else `own`, if some have that.
  StoredItem for_new_parameter(const GroupSetting& setting, const StoredItem& own) {
    const auto found = settings_.find({setting.groups, setting.key});
    if (found == settings_.end()) return own;
    std::set<std::string>& values = distinct_values_[found->first];
    if (values.empty())
      std::ranges::transform(found->second, std::inserter(values, values.end()), pickle_of);
    if (values.size() == 1) return *found->second[0];
    if (values.contains(pickle_of(&own))) return own;
    throw invalid_argument(
        "--resume cannot tell which {} the parameter {} should get, as it is new to the optimizer "
        "and the source's parameters differ in that. Without --resume, the target's settings stay",
        in_quotes(setting.key), in_quotes(setting.group));
  }

  void require_same_optimizers(const RunValues& other) const {
    for (const auto& [setting, items] : settings_) {
      const auto& [groups, key] = setting;
      if (other.settings_.contains(setting) ||
          (key != "lr" && !is_among(key, optimizer_kind_settings)))
        continue;
      throw invalid_argument(
          "--resume needs the same kind of optimizer under the same key, but {} has the setting {} "
          "on one side only",
          in_quotes(groups), in_quotes(key));
    }
    if (numbered_groups_ != other.numbered_groups_)
      throw invalid_argument("--resume needs the same parameter groups, but their numbers differ");
  }

 private:
  /// `OPTIMIZER.param_groups`, and a key such as "lr".
  using Setting = std::pair<std::string_view, std::string_view>;

  static std::string pickle_of(const StoredItem* item) {
    ValueReader values;
    return pickle::serialize(values.open(*item).root);
  }

  pickle::Document document_;
  pickle::Value dict_ = document_.node(pickle::Type::dict);
  std::map<std::string_view, const StoredItem*> by_name_;
  /// Also gradient scalers.
  std::set<std::string_view> schedulers_;
  std::set<std::string_view> around_optimizers_;
  std::map<Setting, std::vector<const StoredItem*>> settings_;
  std::map<Setting, std::set<std::string>> distinct_values_;
  std::map<std::string_view, std::set<std::string_view>> numbered_groups_;
};

constexpr const char* how_to_name_state =
    "Save the optimizer with get_state_dict() of torch.distributed.checkpoint";

bool has_slots(const Checkpoint& checkpoint) {
  return std::ranges::count(checkpoint.entries(), Role::slot, &Entry::role) > 0;
}

void require_linked_slots(const Checkpoint& checkpoint) {
  if (is_named_state_alone(checkpoint)) return;
  for (const Entry& entry : checkpoint.entries()) {
    if (entry.role != Role::slot || !entry.variable.empty()) continue;
    throw invalid_argument("--resume cannot tell which weight {} is for. {}", in_quotes(entry.name),
                           how_to_name_state)
        .in_file(checkpoint.traits().path);
  }
}

}  // namespace

ExtrasPtr DistributedExtras::with_progress_of(const Checkpoint& source, const Checkpoint& own,
                                              std::vector<std::string>& taken) const {
  const auto* theirs = extras_of<DistributedExtras>(source);
  if (theirs == nullptr) return nullptr;
  require_linked_slots(source);
  require_linked_slots(own);
  if (has_slots(source) && !has_slots(own))
    throw invalid_argument("--resume finds no optimizer state in the target. {}", how_to_name_state)
        .in_file(own.traits().path);
  RunValues from(*theirs);
  const RunValues to(*this);
  from.require_same_optimizers(to);
  to.require_same_optimizers(from);

  auto extras = std::make_shared<DistributedExtras>(*this);
  std::set<std::string_view> nodes;
  for (auto& [name, item] : extras->stored_values) {
    const std::optional<GroupSetting> setting = GroupSetting::parse(name);
    const std::string_view node = setting ? setting->groups : to.progress_around(name);
    if (node.empty() || (setting && setting->lists_parameters())) continue;
    if (const StoredItem* reached = from.find(name)) {
      item = *reached;
    } else if (setting) {
      item = from.for_new_parameter(*setting, item);
    } else {
      continue;
    }
    if (nodes.insert(node).second) taken.emplace_back(node);
  }
  return extras;
}

}  // namespace tensorgraft::torch
