#include "match/keras_names.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/tensorflow/object_key.h"
#include "formats/tensorflow/tensorflow.h"
#include "match/lexicon.h"

namespace tensorgraft::matching {

namespace {

using Names = std::unordered_map<const Entry*, std::string>;

/// The names that the weights would have had without the optimizer, from the object graph.
Names names_in_object_graph(const Checkpoint& checkpoint) {
  using tensorflow::ObjectGraph;
  Names names;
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

/// Whether a layer's variables can only be the first of weight, bias, mean and variance. A norm may
/// lack any of them, and a recurrent or separable layer has two kernels.
bool are_in_usual_order(std::string_view layer, const std::vector<const Entry*>& variables) {
  const auto rank = [&](std::size_t i) { return variables[i]->tensor.shape().size(); };
  if (rank(0) > 1) return variables.size() == 1 || (variables.size() == 2 && rank(1) < rank(0));
  const std::string_view kind = last_segment(layer, '/');
  return rank(0) == 1 && any_of(meaning_of(kind).concepts, is::norm) &&
         (variables.size() == 4 || (variables.size() == 2 && !contains(kind, "batch")));
}

void name_numbered_variables(const Checkpoint& checkpoint, Names& names) {
  constexpr std::array leaves{"weight", "bias", "mean", "variance"};
  constexpr std::string_view first = "/vars/0";
  for (const Entry& entry : checkpoint.entries()) {
    if (!entry.name.ends_with(first)) continue;
    const std::string layer = entry.name.substr(0, entry.name.size() - first.size());
    std::vector<const Entry*> variables;
    while (const Entry* next = checkpoint.find(layer + "/vars/" + std::to_string(variables.size())))
      variables.push_back(next);
    if (!are_in_usual_order(layer, variables)) continue;
    for (std::size_t i = 0; i < variables.size(); ++i)
      names.emplace(variables[i], child_of(layer, leaves[i], '/'));
  }
}

}  // namespace

Names names_of_positional_weights(const Checkpoint& checkpoint) {
  Names names = names_in_object_graph(checkpoint);
  name_numbered_variables(checkpoint, names);
  return names;
}

}  // namespace tensorgraft::matching
