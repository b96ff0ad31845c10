#include "match/keras_names.h"

#include <algorithm>
#include <unordered_set>

#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/tensorflow/object_key.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft::matching {

std::unordered_map<const Entry*, std::string> names_of_positional_weights(
    const Checkpoint& checkpoint) {
  using tensorflow::ObjectGraph;
  std::unordered_map<const Entry*, std::string> names;
  const auto is_positional = [](const Entry& entry) {
    return contains(entry.name, tensorflow::keras_weight_list);
  };
  if (std::ranges::none_of(checkpoint.entries(), is_positional)) return names;

  const ObjectGraph graph = tensorflow::object_graph_of(checkpoint);
  std::vector<std::pair<ObjectGraph::NodeId, std::string>> queue{{0, ""}};
  std::unordered_set<ObjectGraph::NodeId> seen{0};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const auto [id, path] = queue[next];
    const ObjectGraph::Node& node = graph.nodes[id];
    const Entry* entry =
        node.attributes.empty() ? nullptr : checkpoint.find(node.attributes[0].key);
    if (entry != nullptr && is_positional(*entry)) names.emplace(entry, path);
    if (path.size() > limits::name_bytes) continue;
    for (const auto& [name, child] : node.children) {
      if (name != tensorflow::keras_weight_list && seen.insert(child).second)
        queue.emplace_back(child, child_of(path, name, '/'));
    }
  }
  return names;
}

}  // namespace tensorgraft::matching
