#include "graft/keras_weights.h"

#include <algorithm>
#include <unordered_set>

#include "formats/tensorflow/object_key.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft {
namespace {

using tensorflow::keras_weight_list;
using tensorflow::ObjectGraph;

/// The name from the list on, or empty when it does not go through the list.
std::string_view position_in(std::string_view name) {
  return name.substr(std::min(name.find(keras_weight_list), name.size()));
}

bool is_positional(const Entry& entry) { return !position_in(entry.name).empty(); }

/// Then the user has said where it goes.
bool was_repositioned(const Entry& entry) {
  return position_in(entry.name) != position_in(entry.origin);
}

const Entry* weight_of(const ObjectGraph::Node& node, const Checkpoint& checkpoint) {
  const Entry* entry = node.attributes.empty() ? nullptr : checkpoint.find(node.attributes[0].key);
  return entry != nullptr && entry->role == Role::weight ? entry : nullptr;
}

/// Walks both graphs side by side, but not through the list. The shortest path binds an object.
ResolvedMap counterparts_in(const Checkpoint& source, const Checkpoint& target) {
  const ObjectGraph from = tensorflow::object_graph_of(source);
  const ObjectGraph to = tensorflow::object_graph_of(target);
  std::vector<std::pair<ObjectGraph::NodeId, ObjectGraph::NodeId>> queue{{0, 0}};
  std::unordered_set<ObjectGraph::NodeId> bound_sources{0};
  std::unordered_set<ObjectGraph::NodeId> bound_targets{0};
  ResolvedMap counterparts;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const ObjectGraph::Node& source_node = from.nodes[queue[next].first];
    const ObjectGraph::Node& target_node = to.nodes[queue[next].second];
    const Entry* source_weight = weight_of(source_node, source);
    const Entry* target_weight = weight_of(target_node, target);
    if (source_weight != nullptr && target_weight != nullptr && !was_repositioned(*source_weight)) {
      counterparts.emplace(target_weight, source_weight);
    }
    for (const auto& [name, child] : target_node.children) {
      const auto twin = source_node.children.find(name);
      if (name == keras_weight_list || twin == source_node.children.end()) continue;
      if (bound_targets.contains(child) || !bound_sources.insert(twin->second).second) continue;
      bound_targets.insert(child);
      queue.emplace_back(twin->second, child);
    }
  }
  return counterparts;
}

}  // namespace

ResolvedMap pair_keras_weights(const Checkpoint& source, const Checkpoint& target) {
  if (std::ranges::none_of(source.entries(), is_positional) &&
      std::ranges::none_of(target.entries(), is_positional)) {
    return {};
  }
  const ResolvedMap counterparts = counterparts_in(source, target);
  std::unordered_set<const Entry*> taken;
  for (const auto& [to, from] : counterparts) taken.insert(from);

  ResolvedMap pairs;
  for (const Entry& entry : target.entries()) {
    const Entry* same_name = source.find(entry.name);
    if (same_name != nullptr && (!is_positional(entry) || was_repositioned(*same_name))) continue;
    const auto found = counterparts.find(&entry);
    if (found == counterparts.end()) {
      if (taken.contains(same_name)) pairs.emplace(&entry, nullptr);
    } else if (found->second != same_name &&
               (is_positional(entry) || is_positional(*found->second))) {
      pairs.insert(*found);
    }
  }
  return pairs;
}

}  // namespace tensorgraft
