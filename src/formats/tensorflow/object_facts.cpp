#include <algorithm>
#include <unordered_map>

#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "codec/protobuf.h"
#include "formats/tensorflow/object_graph.h"

namespace tensorgraft::tensorflow {
namespace {

using Node = ObjectGraph::Node;
using NodeId = ObjectGraph::NodeId;

/// Once its optimizer is built, Keras stores a weight by its position in this list.
constexpr const char* keras_weight_list = "_trainable_variables";

bool has_child(const Node& node, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return node.children.contains(name); });
}

bool is_optimizer(const Node& node) {
  const bool has_real_slots = std::ranges::any_of(
      node.slots, [](const ObjectGraph::Slot& slot) { return !names_moving_average(slot.name); });
  return has_real_slots ||
         (has_child(node, {"_iterations", "iterations"}) && has_child(node, {"_variables"})) ||
         (has_child(node, {"iter"}) && has_child(node, {"decay"}));
}

class GraphDescriber {
 public:
  GraphDescriber(const ObjectGraph& graph, std::span<Entry> entries)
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

  void describe_state_of(const Node& optimizer) {
    assign_keras_lists(optimizer);
    for (const auto& [name, child] : optimizer.children) {
      Entry* entry = entries_[child];
      if (entry != nullptr && entry->tensor.shape().empty() && entry->role != Role::step) {
        entry->role = Role::optimizer;
      }
    }
    for (const ObjectGraph::Slot& slot : optimizer.slots) {
      Entry* entry = entries_[slot.node];
      if (entry == nullptr || names_moving_average(slot.name)) continue;
      entry->role = Role::slot;
      if (entry->slot.empty()) entry->slot = slot.name;
      if (entries_[slot.variable] != nullptr) entry->variable = entries_[slot.variable]->name;
    }
  }

  /// A weight's label is the name that the program gave its variable.
  void add_labels() {
    constexpr std::uint32_t full_name_field = 2;
    for (NodeId id = 0; id < entries_.size(); ++id) {
      Entry* entry = plain_weight(id);
      if (entry == nullptr || Position(entry->name).indices.empty()) continue;
      change_facts(*entry, [&](Facts& facts) {
        facts.label = protobuf::bytes_field(graph_.nodes[id].attributes[0].other, full_name_field);
      });
    }
  }

  /// A weight in Keras' list has the place that its key would be without the list: its shortest
  /// path from the root.
  void add_places() {
    const auto is_listed = [](const Entry* entry) {
      return entry != nullptr && contains(entry->name, keras_weight_list);
    };
    if (std::ranges::none_of(entries_, is_listed)) return;
    std::vector<std::pair<NodeId, std::string>> queue{{0, ""}};
    std::vector<bool> is_seen(entries_.size());
    is_seen[0] = true;
    for (std::size_t next = 0; next < queue.size(); ++next) {
      const NodeId id = queue[next].first;
      const std::string path = std::move(queue[next].second);
      if (Entry* entry = plain_weight(id); is_listed(entry))
        change_facts(*entry, [&](Facts& facts) { (facts.place = path) += variable_suffix; });
      if (path.size() > limits::name_bytes) continue;
      for (const auto& [name, child] : graph_.nodes[id].children) {
        if (name == keras_weight_list || is_seen[child]) continue;
        is_seen[child] = true;
        queue.emplace_back(child, child_of(path, name, '/'));
      }
    }
  }

 private:
  Entry* plain_weight(NodeId id) const {
    Entry* entry = entries_[id];
    const bool is_plain =
        entry != nullptr && entry->role == Role::weight && relation_of(*entry) == Relation::none;
    return is_plain ? entry : nullptr;
  }

  /// Keras has no slot records. `_variables` holds all of an optimizer's state, and lists such as
  /// `_momentums` hold it again in the order of `_trainable_variables`, which are the weights.
  void assign_keras_lists(const Node& optimizer) {
    for (const auto& [position, id] : list(optimizer, "_variables")) {
      if (entries_[id] != nullptr) entries_[id]->role = Role::slot;
    }
    const auto& weights = list(optimizer, keras_weight_list);
    for (const auto& [name, child] : optimizer.children) {
      const auto& items = graph_.nodes[child].children;
      if (name == "_variables") continue;
      for (const auto& [position, id] : items) {
        Entry* entry = entries_[id];
        if (entry == nullptr || entry->role != Role::slot) continue;
        const auto weight = weights.find(position);
        if (names_moving_average(name) || name == keras_weight_list) entry->role = Role::weight;
        if (names_moving_average(name)) set_relation(*entry, Relation::average);
        if (name != keras_weight_list && items.size() == weights.size() &&
            weight != weights.end() && entries_[weight->second] != nullptr) {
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

void describe_by_graph(const ObjectGraph& graph, std::span<Entry> entries) {
  GraphDescriber describer(graph, entries);
  for (const Node& node : graph.nodes) {
    if (is_optimizer(node)) describer.describe_state_of(node);
  }
  describer.add_labels();
  describer.add_places();
}

}  // namespace tensorgraft::tensorflow
