#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "checkpoint/settings.h"
#include "graft/indices/feature_list.h"
#include "graft/indices/indices.h"

namespace tensorgraft {
namespace {

/// An axis may have one index more, for "no object".
std::vector<Block> class_blocks(const Settings& settings, std::int64_t size) {
  std::vector<Block> blocks;
  for (const std::string& name : settings.class_names) blocks.push_back({lowercase(name), name, 1});
  if (size == std::ssize(blocks) + 1) blocks.push_back({"", "no object", 1});
  return blocks;
}

/// A class that went and one that came at the same index may be one class.
void doubt_renamed_classes(Plan& plan, const Decisions& decisions, std::vector<Block> from,
                           std::vector<Block> to) {
  std::map<std::string, std::string> old_names;
  std::set<std::string> new_keys;
  for (const Block& block : from) old_names.emplace(block.key, block.name);
  for (const Block& block : to) new_keys.insert(block.key);
  std::vector<std::string> renames;
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (const auto known = old_names.find(to[i].key); known != old_names.end()) {
      to[i].name = known->second;
    } else if (i < from.size() && !new_keys.contains(from[i].key)) {
      renames.push_back(from[i].name + " -> " + to[i].name);
      from[i].name = to[i].name;
    }
  }
  if (renames.empty()) return;
  plan.doubts.push_back({"classes",
                         decisions,
                         "some classes have another name at the same index: " + some_of(renames),
                         {{feature_flags_for(decisions, plan, from, to), "they were only renamed"}},
                         "they are other classes"});
}

}  // namespace

void move_classes(Plan& plan) {
  const SettingsPtr& from = plan.source.traits().settings;
  const SettingsPtr& to = plan.target.traits().settings;
  if (!from || !to || from->class_names.empty() || to->class_names.empty() ||
      from->class_names == to->class_names)
    return;
  Decisions moved;
  Decisions unrelated;
  PairedAxes::Sizes sizes;
  for (Decision* weight : plan.weights) {
    for (std::size_t axis = 0; weight->has_paired_axes() && axis < weight->from().shape().size();
         ++axis) {
      const bool has_classes =
          axis_of(*weight->target, axis).kind == Axis::Kind::classes &&
          axis_of(weight->unresized_source(), axis).kind == Axis::Kind::classes;
      if (!has_classes || weight->is_proven(axis)) continue;
      const std::int64_t old_size = weight->from().shape()[axis];
      const auto map = std::make_shared<const IndexMap>(IndexMap::of_blocks(
          "class", class_blocks(*from, old_size), class_blocks(*to, weight->size(axis))));
      if (map->from_size() != old_size || map->to_size() != weight->size(axis)) continue;
      if (map->new_blocks.size() < to->class_names.size()) {
        weight->move_axis(axis, map);
        moved.push_back(weight);
        sizes = {old_size, weight->size(axis)};
      } else {
        unrelated.push_back(weight);
      }
    }
  }
  if (!moved.empty())
    doubt_renamed_classes(plan, moved, class_blocks(*from, sizes.first),
                          class_blocks(*to, sizes.second));
  if (unrelated.empty()) return;
  plan.doubts.push_back({"classes",
                         unrelated,
                         "the two configs have no class in common: " + some_of(from->class_names) +
                             " against " + some_of(to->class_names),
                         {exclusion(plan, unrelated, "the task is new")},
                         "the classes were only renamed, and keep their order"});
}

}  // namespace tensorgraft
