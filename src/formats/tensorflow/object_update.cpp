// Renaming keys alone is a trap: a program with the new attribute names would find no edges by
// those names, and silently restore nothing. So each tensor's new name is taken as its object's new
// path. An object that holds tensors moves whole when all of them agree on where to, which takes
// along what has no tensor of its own.

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "formats/tensorflow/object_graph.h"
#include "formats/tensorflow/object_key.h"

namespace tensorgraft::tensorflow {
namespace {

using NodeId = ObjectGraph::NodeId;
using Attribute = ObjectGraph::Attribute;

ObjectPath first(const ObjectPath& path, std::size_t count) {
  return {path.begin(), path.begin() + static_cast<std::ptrdiff_t>(count)};
}

/// Moves objects to new paths.
class Mover {
 public:
  explicit Mover(ObjectGraph& graph) : graph_(graph) {}

  /// Says that the object which holds a tensor, and was at `from`, is to be at `to`.
  void move(NodeId node, const ObjectPath& from, const ObjectPath& to) {
    const std::vector<NodeId> chain = walk(from);
    if (chain.empty() || chain.back() != node) {
      // Some other tool has renamed keys and not edges.
      if (from != to && node != 0) places_[node].path = to;
      return;
    }
    for (std::size_t depth = 1; depth < chain.size(); ++depth) {
      if (chain[depth] == 0) continue;
      Place& place = places_[chain[depth]];
      if (place.depth == 0) place = {depth, chain[depth - 1], from[depth - 1]};
      const std::size_t below = from.size() - depth;
      if (below == 0) {
        place.path = to;
      } else if (to.size() > depth && first(to, depth) == first(from, depth)) {
        place.votes.insert(first(from, depth));
      } else {
        place.votes.insert(first(to, to.size() - std::min(below, to.size())));
      }
    }
  }

  /// The same for an optimizer, whose own tensors have the last word if it has any.
  void move_optimizer(const ObjectPath& from, const ObjectPath& to) {
    const std::vector<NodeId> chain = walk(from);
    if (!chain.empty() && !places_.contains(chain.back())) move(chain.back(), from, to);
  }

  void apply() {
    std::vector<std::pair<NodeId, Place*>> order;
    for (auto& [node, place] : places_) order.emplace_back(node, &place);
    std::ranges::stable_sort(order, {}, [](const auto& item) { return item.second->depth; });
    std::vector<std::pair<ObjectPath, NodeId>> arrivals;
    for (const auto& [node, place] : order) {
      if (place->depth > 0) graph_.nodes[place->parent].children.erase(place->edge);
      arrivals.emplace_back(settle(*place), node);
    }
    // Parents first; and where two objects want one path, the one with a tensor.
    std::ranges::stable_sort(arrivals, {}, [&](const auto& arrival) {
      return std::pair(arrival.first.size(), graph_.nodes[arrival.second].attributes.empty());
    });
    for (const auto& [path, node] : arrivals) {
      if (const auto resident = residents_.find(path); resident != residents_.end()) {
        merge(node, resident->second);
      } else {
        attach(node, path);
      }
    }
  }

  /// After apply(): the object at `path`, made if there is none.
  NodeId object_at(const ObjectPath& path) {
    if (const auto resident = residents_.find(path); resident != residents_.end()) {
      return resident->second;
    }
    // An object without tensors of its own, such as some optimizers, has stayed with its parent.
    const NodeId parent = object_at(first(path, path.size() - 1));
    const auto& children = graph_.nodes[parent].children;
    if (const auto child = children.find(path.back()); child != children.end())
      return residents_[path] = child->second;
    const NodeId node = graph_.nodes.size();
    graph_.nodes.emplace_back();
    attach(node, path);
    return node;
  }

 private:
  /// An object on the way to some tensor.
  struct Place {
    std::size_t depth = 0;
    NodeId parent = 0;
    std::string edge{};
    /// The paths that the new names of the tensors below it imply for it.
    std::set<ObjectPath> votes{};
    std::optional<ObjectPath> path{};
  };

  /// The nodes from the root along `path`, or none if an edge is missing.
  std::vector<NodeId> walk(const ObjectPath& path) const {
    std::vector<NodeId> chain{0};
    for (const std::string& name : path) {
      const auto& children = graph_.nodes[chain.back()].children;
      const auto child = children.find(name);
      if (child == children.end()) return {};
      chain.push_back(child->second);
    }
    return chain;
  }

  /// Without agreement, an object stays with its parent.
  ObjectPath settle(Place& place) {
    if (place.path) return *place.path;
    ObjectPath path;
    if (place.votes.size() == 1) {
      path = *place.votes.begin();
    } else {
      if (place.parent != 0) path = places_.at(place.parent).path.value_or(ObjectPath());
      path.push_back(place.edge);
    }
    place.path = path;
    return path;
  }

  void attach(NodeId node, const ObjectPath& path) {
    const NodeId parent = object_at(first(path, path.size() - 1));
    graph_.nodes[parent].children[path.back()] = node;
    residents_[path] = node;
  }

  void merge(NodeId node, NodeId into) {
    ObjectGraph::Node merged = std::exchange(graph_.nodes[node], {});
    ObjectGraph::Node& resident = graph_.nodes[into];
    for (const auto& [name, child] : merged.children) resident.children[name] = child;
    std::ranges::move(merged.attributes, std::back_inserter(resident.attributes));
    std::ranges::move(merged.slots, std::back_inserter(resident.slots));
  }

  ObjectGraph& graph_;
  std::map<NodeId, Place> places_;
  std::map<ObjectPath, NodeId> residents_{{{}, 0}};
};

class Update {
 public:
  explicit Update(ObjectGraph& graph) : graph_(graph), mover_(graph) {
    for (const ObjectGraph::Node& node : graph.nodes) {
      for (const Attribute& attribute : node.attributes) new_keys_[attribute.key];
    }
  }

  GraphUpdate run(std::span<const Entry> entries) {
    for (const Entry& entry : entries) match(entry);
    rekey();
    result_.changed |= !additions_.empty();
    if (!result_.changed) return result_;
    for (const auto& [from, to] : optimizer_moves_) mover_.move_optimizer(from, to);
    forget_dropped();
    mover_.apply();
    for (const std::string& key : additions_) add(key);
    return result_;
  }

 private:
  /// Finds the attribute that an entry came from. One attribute can stand for several tensors:
  /// `table` for `table-keys` and `table-values`.
  void match(const Entry& entry) {
    std::string key = entry.origin.string();
    while (contains(key, attribute_mark) && !new_keys_.contains(key)) key.pop_back();
    const std::string suffix(entry.origin.view().substr(key.size()));
    const auto known = new_keys_.find(key);
    const bool is_object_key = ObjectKey::parse(entry.name).has_value();
    if (known == new_keys_.end()) {
      if (is_object_key) additions_.insert(attribute_key_of(entry.name));
    } else if (!entry.name.ends_with(suffix) ||
               (entry.name != entry.origin &&
                (!is_object_key || (entry.origin.view().ends_with(variable_suffix) &&
                                    !entry.name.ends_with(variable_suffix))))) {
      result_.unreachable.push_back(entry.name);
    } else if (suffix.empty() && known->second) {
      // A split or a copy: the first result has taken the object.
      additions_.insert(entry.name);
    } else {
      const std::string new_key = entry.name.substr(0, entry.name.size() - suffix.size());
      if (known->second.value_or(new_key) != new_key) {
        throw invalid_argument("the tensors of {} are one object, and must be renamed alike",
                               in_quotes(key));
      }
      known->second = new_key;
    }
  }

  static std::string attribute_key_of(const std::string& name) {
    for (const std::string_view suffix : {"-keys", "-values", "_STATE"}) {
      if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
    }
    return name;
  }

  void rekey() {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      ObjectGraph::Node& node = graph_.nodes[id];
      std::vector<Attribute> kept;
      for (Attribute attribute : node.attributes) {
        const std::optional<std::string>& new_key = new_keys_.at(attribute.key);
        result_.changed |= new_key != attribute.key;
        if (!new_key) continue;
        note_move(id, attribute.key, *new_key);
        attribute.key = *new_key;
        kept.push_back(std::move(attribute));
      }
      if (kept.empty() && !node.attributes.empty() && node.children.empty()) dropped_.insert(id);
      node.attributes = std::move(kept);
    }
  }

  void note_move(NodeId node, const std::string& old_key, const std::string& new_key) {
    const std::optional<ObjectKey> from = ObjectKey::parse(old_key);
    const std::optional<ObjectKey> to = ObjectKey::parse(new_key);
    if (!from || !to) return;
    if (!to->slot) {
      mover_.move(node, from->path, to->path);
    } else if (from->slot) {
      if (from->optimizer != to->optimizer)
        optimizer_moves_.emplace(from->optimizer, to->optimizer);
      if (from->slot != to->slot) slot_names_[node] = *to->slot;
    }
  }

  /// An edge to an empty node would let a program believe that its variable was restored.
  void forget_dropped() {
    for (ObjectGraph::Node& node : graph_.nodes) {
      std::erase_if(node.children,
                    [&](const auto& edge) { return dropped_.contains(edge.second); });
      std::erase_if(node.slots, [&](const auto& slot) { return dropped_.contains(slot.node); });
      for (ObjectGraph::Slot& slot : node.slots) {
        if (slot_names_.contains(slot.node)) slot.name = slot_names_[slot.node];
      }
    }
  }

  void add(const std::string& key) {
    const std::optional<ObjectKey> parsed = ObjectKey::parse(key);
    if (!parsed) return;
    NodeId node = mover_.object_at(parsed->path);
    if (parsed->slot) {
      const NodeId optimizer = mover_.object_at(parsed->optimizer);
      const NodeId variable = std::exchange(node, graph_.nodes.size());
      graph_.nodes.emplace_back();
      graph_.nodes[optimizer].slots.push_back({variable, *parsed->slot, node});
    }
    graph_.nodes[node].attributes.push_back({parsed->attribute, key});
  }

  ObjectGraph& graph_;
  Mover mover_;
  GraphUpdate result_;
  /// By the key of each attribute: its new one, or none if its tensors are gone.
  std::unordered_map<std::string, std::optional<std::string>> new_keys_;
  std::set<std::string> additions_;
  std::set<NodeId> dropped_;
  std::map<ObjectPath, ObjectPath> optimizer_moves_;
  std::map<NodeId, std::string> slot_names_;
};

}  // namespace

GraphUpdate update_object_graph(ObjectGraph& graph, std::span<const Entry> entries) {
  return Update(graph).run(entries);
}

}  // namespace tensorgraft::tensorflow
