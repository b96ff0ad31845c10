#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/checkpoint.h"

namespace tensorgraft::tensorflow {

/// A TrackableObjectGraph. To restore, TensorFlow walks the program's objects and these nodes side
/// by side, by the names of the edges, and then reads the keys that the attributes give.
struct ObjectGraph {
  /// A position in `nodes`. The root is 0.
  using NodeId = std::size_t;

  struct Attribute {
    std::string name;
    /// The key of its tensor, or the start that the keys of its tensors share.
    std::string key;
    /// Fields that we pass on unread.
    std::string other{};
  };

  struct Slot {
    NodeId variable;
    std::string name;
    NodeId node;
  };

  struct Node {
    std::map<std::string, NodeId> children;
    std::vector<Attribute> attributes;
    /// Of an optimizer. No edge leads to a slot's node.
    std::vector<Slot> slots;
    std::string other;
  };

  std::vector<Node> nodes = std::vector<Node>(1);

  /// Throws data_loss, also for an id that is no node.
  static ObjectGraph parse(std::string_view message);
  std::string serialize() const;
};

/// The graph that one of the entries holds, if any. Throws data_loss.
std::optional<ObjectGraph> object_graph_in(std::span<const Entry> entries);

/// Corrects the roles that names suggested, where the graph knows better, and gives labels and
/// places to the weights whose keys are positions.
void describe_by_graph(const ObjectGraph& graph, std::span<Entry> entries);

struct GraphUpdate {
  bool changed = false;
  /// Entries that were in the graph, but whose new names it cannot express.
  std::vector<std::string> unreachable;
};

/// Makes the graph describe `entries`: keys and edges follow renames, dropped tensors go, and new
/// ones get nodes. Node ids stay, so slots and second paths to a moved object still hold.
GraphUpdate update_object_graph(ObjectGraph& graph, std::span<const Entry> entries);

}  // namespace tensorgraft::tensorflow
