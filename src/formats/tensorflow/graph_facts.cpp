// What a TensorFlow 1 graph shows of its variables.

#include <unordered_set>

#include "base/text.h"
#include "checkpoint/naming.h"
#include "formats/tensorflow/graph_index.h"

namespace tensorgraft::tensorflow {
namespace {

/// `ids` picks rows of the table, or of one of its parts. False when that shows nothing.
bool describe_lookup(const GraphIndex& index, Entry& table, const Graph::Node* ids) {
  if (table.role != Role::weight || table.tensor.shape().empty()) return false;
  const std::int64_t parts = row_parts(table);
  bool is_by_mod = false;
  if (parts > 1) {
    if (ids == nullptr || ids->op != "DynamicPartition") return false;
    const Graph::Node* part =
        find_upstream(ids->input(1), [](const Graph::Node& node) { return node.op != "Cast"; });
    if (part == nullptr || (part->op != "FloorMod" && part->op != "Maximum")) return false;
    is_by_mod = part->op == "FloorMod";
  }
  Axis axis = index.ids_at(ids, table.tensor.shape()[0], parts);
  axis.mod_parts = is_by_mod ? parts : 0;
  // A record says how an edit has laid the rows out.
  if (axis_of(table, 0).has_ids()) axis.mod_parts = axis_of(table, 0).mod_parts;
  set_axis(table, 0, axis);
  return true;
}

void describe_further_lookup(const GraphIndex& index, Entry& table, const Graph::Node* ids) {
  if (!axis_of(table, 0).lookup) return;
  const Axis other = index.ids_at(ids, table.tensor.shape()[0], row_parts(table));
  // An optimizer gathers rows too, by ids that come from the gradients and show no vocabulary.
  if (other.lookup) change_facts(table, [&](Facts& facts) { facts.axes[0].add_use(other); });
}

void describe_ftrl(const Graph::Node& update, Entry& linear) {
  const std::size_t first = contains(update.op, "Sparse") ? 5 : 4;
  const std::optional<double> rate = constant_of(update.input(first));
  const std::optional<double> l1 = constant_of(update.input(first + 1));
  const std::optional<double> l2 = constant_of(update.input(first + 2));
  const std::optional<double> power = constant_of(update.inputs.back().node);
  if (rate > 0.0 && l1 && l2 && power && !update.multiplies_linear)
    change_facts(linear, [&](Facts& facts) { facts.ftrl = {*rate, *l1, *l2, *power}; });
}

}  // namespace

void describe_by_graph(const Graph& graph, std::span<Entry> entries) {
  const GraphIndex index(graph, entries);
  std::unordered_set<const Entry*> looked_up;
  for (const Graph::Node& node : graph.nodes()) {
    const std::string& op = node.op;
    if (op == "Gather" || op == "GatherV2" || op == "ResourceGather" ||
        op.starts_with("SparseSegment")) {
      const bool is_by_row = op != "GatherV2" || constant_of(node.input(2)) == 0.0;
      Entry* table = index.variable_at(node.input(0));
      if (table == nullptr || !is_by_row) continue;
      if (looked_up.contains(table)) {
        describe_further_lookup(index, *table, node.input(1));
      } else if (describe_lookup(index, *table, node.input(1))) {
        looked_up.insert(table);
      }
    } else if (contains(op, "ApplyFtrl")) {
      if (Entry* linear = index.variable_at(node.input(2))) describe_ftrl(node, *linear);
    } else if (node.input(0) != nullptr && node.name == node.input(0)->name + "/Assign") {
      Entry* slot = index.variable_at(node.input(0));
      const std::optional<double> value = constant_of(node.input(1));
      if (slot != nullptr && slot->role == Role::slot && value &&
          static_cast<float>(*value) != static_cast<float>(initial_value_of(*slot))) {
        change_facts(*slot, [&](Facts& facts) { facts.initial_value = value; });
      }
    }
  }
  describe_features(graph, index);
}

}  // namespace tensorgraft::tensorflow
