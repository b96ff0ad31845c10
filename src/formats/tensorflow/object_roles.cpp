#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/names.h"
#include "formats/tensorflow/object_graph.h"
#include "formats/tensorflow/object_key.h"

namespace tensorgraft::tensorflow {
namespace {

using Node = ObjectGraph::Node;
using NodeId = ObjectGraph::NodeId;

bool has_child(const Node& node, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return node.children.contains(name); });
}

bool is_optimizer(const Node& node) {
  const bool has_real_slots = std::ranges::any_of(
      node.slots, [](const ObjectGraph::Slot& slot) { return !is_moving_average(slot.name); });
  return has_real_slots ||
         (has_child(node, {"_iterations", "iterations"}) && has_child(node, {"_variables"})) ||
         (has_child(node, {"iter"}) && has_child(node, {"decay"}));
}

class Roles {
 public:
  Roles(const ObjectGraph& graph, std::span<Entry> entries)
      : graph_(graph), entries_(graph.nodes.size()) {
    std::unordered_map<std::string_view, Entry*> by_name;
    for (Entry& entry : entries) by_name.emplace(entry.name, &entry);
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      for (const ObjectGraph::Attribute& attribute : graph.nodes[id].attributes) {
        const auto found = by_name.find(attribute.key);
        if (attribute.name == "VARIABLE_VALUE" && found != by_name.end())
          entries_[id] = found->second;
      }
    }
  }

  void assign(const Node& optimizer) {
    assign_keras_lists(optimizer);
    for (const auto& [name, child] : optimizer.children) {
      Entry* entry = entries_[child];
      if (entry != nullptr && entry->tensor.shape().empty() && entry->role != Role::step) {
        entry->role = Role::optimizer;
      }
    }
    for (const ObjectGraph::Slot& slot : optimizer.slots) {
      Entry* entry = entries_[slot.node];
      if (entry == nullptr || is_moving_average(slot.name)) continue;
      entry->role = Role::slot;
      if (entry->slot.empty()) entry->slot = slot.name;
      if (entries_[slot.variable] != nullptr) entry->variable = entries_[slot.variable]->name;
    }
  }

 private:
  /// Keras has no slot records. `_variables` holds all of an optimizer's state, and lists such as
  /// `_momentums` hold it again in the order of `_trainable_variables`, which are the weights.
  void assign_keras_lists(const Node& optimizer) {
    for (const auto& [position, id] : list(optimizer, "_variables")) {
      if (entries_[id] != nullptr) entries_[id]->role = Role::slot;
    }
    const auto& weights = list(optimizer, "_trainable_variables");
    for (const auto& [name, child] : optimizer.children) {
      const auto& items = graph_.nodes[child].children;
      if (name == "_variables") continue;
      for (const auto& [position, id] : items) {
        Entry* entry = entries_[id];
        if (entry == nullptr || entry->role != Role::slot) continue;
        const auto weight = weights.find(position);
        if (is_moving_average(name) || name == "_trainable_variables") {
          entry->role = Role::weight;
        } else if (items.size() == weights.size() && weight != weights.end() &&
                   entries_[weight->second] != nullptr) {
          entry->variable = entries_[weight->second]->name;
          entry->slot = name;
        }
      }
    }
  }

  const std::map<std::string, NodeId>& list(const Node& node, const std::string& name) const {
    static const std::map<std::string, NodeId> none;
    const auto child = node.children.find(name);
    return child == node.children.end() ? none : graph_.nodes[child->second].children;
  }

  const ObjectGraph& graph_;
  /// By node: the entry of each that is a variable.
  std::vector<Entry*> entries_;
};

}  // namespace

void assign_roles(const ObjectGraph& graph, std::span<Entry> entries) {
  Roles roles(graph, entries);
  for (const Node& node : graph.nodes) {
    if (is_optimizer(node)) roles.assign(node);
  }
}

}  // namespace tensorgraft::tensorflow
