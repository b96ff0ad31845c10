#include "checkpoint/partitions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/box.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/naming.h"

namespace tensorgraft {
namespace {

void set_mod_parts(Entry& table, std::int64_t parts) {
  Axis axis = axis_of(table, 0);
  axis.mod_parts = parts;
  set_axis(table, 0, axis);
}

/// A dense layer joins its parts in order.
bool is_of_dense_layer(std::string_view name) {
  const std::string_view leaf = last_segment(variable_path(name), '/');
  return leaf == "kernel" || leaf == "bias" || leaf == "biases";
}

bool has_parts_without_facts(const Entry& entry) {
  return entry.role == Role::weight && leader_of(entry).empty() && row_parts(entry) > 1 &&
         !axis_of(entry, 0).has_ids();
}

}  // namespace

std::vector<Partition> even_partitions(const Shape& shape, std::uint64_t parts) {
  if (shape.empty() || std::cmp_greater(parts, std::max<std::int64_t>(shape[0], 1))) {
    throw invalid_argument("shape {} has too few rows for {}", to_string(shape),
                           counted(parts, "partition"));
  }
  const auto count = static_cast<std::int64_t>(parts);
  std::vector<Partition> partitions;
  Box box = whole(shape);
  for (std::int64_t i = 0; i < count; ++i) {
    box.size[0] = divide_up(shape[0] - i, count);
    partitions.push_back({box});
    box.start[0] += box.size[0];
  }
  return partitions;
}

Entry in_id_order(Entry table) {
  const std::int64_t parts = axis_of(table, 0).mod_parts;
  if (parts == 0) return table;
  table = reordered(std::move(table), [&](const Tensor& rows) { return interleave(rows, parts); });
  set_mod_parts(table, 0);
  return table;
}

Entry in_mod_order(Entry table, std::int64_t parts) {
  const std::shared_ptr<const Entry> unresized = table.lineage ? table.lineage->unresized : nullptr;
  table =
      reordered(std::move(table), [&](const Tensor& rows) { return deinterleave(rows, parts); });
  table.partitions = even_partitions(table.tensor.shape(), parts);
  set_mod_parts(table, parts);
  if (unresized && unresized->tensor.shape()[0] >= parts) {
    change_lineage(table, [&](Lineage& lineage) {
      lineage.unresized = std::make_shared<const Entry>(in_mod_order(*unresized, parts));
    });
  }
  return table;
}

void share_mod_order(std::span<Entry> entries) {
  std::unordered_map<std::string_view, const Entry*> tables;
  for (const Entry& entry : entries) {
    if (axis_of(entry, 0).mod_parts > 0) tables.emplace(entry.name, &entry);
  }
  for (Entry& entry : tables.empty() ? std::span<Entry>() : entries) {
    const auto table = tables.find(leader_of(entry));
    if (table == tables.end() || table->second->tensor.shape() != entry.tensor.shape()) continue;
    const Axis& axis = axis_of(*table->second, 0);
    set_axis(entry, 0, {axis.kind, axis.mod_parts});
  }
}

bool is_div_by_habit(std::string_view name) {
  return is_of_dense_layer(name) || name.ends_with("embedding_weights") ||
         contains(name, "linear_model/") || variable_path(name) != name;
}

bool has_unknown_order(const Entry& weight) {
  return has_parts_without_facts(weight) && !is_div_by_habit(weight.name);
}

Checkpoint with_partition_strategy(const Checkpoint& checkpoint,
                                   std::span<const std::string> strategies) {
  if (strategies.empty()) return checkpoint;
  const Checkpoint described = fully_described(checkpoint);
  std::vector<Entry> entries(described.all_entries().begin(), described.all_entries().end());
  // The first to state a table's strategy decides: the last glob, or else the last bare word.
  std::vector<std::string> items(strategies.rbegin(), strategies.rend());
  std::ranges::stable_partition(items, [](const std::string& item) { return contains(item, "="); });
  for (const std::string& item : items) {
    const std::string glob(parent_of(item, '='));
    const std::string_view strategy = last_segment(item, '=');
    if (strategy != "div" && strategy != "mod")
      throw invalid_argument("--partition-strategy takes div or mod, not {}", in_quotes(strategy));
    if (!glob.empty()) require_matches(described, {&glob, 1}, "--partition-strategy");
    for (Entry& entry : entries) {
      if (has_parts_without_facts(entry) &&
          (glob.empty() ? !is_of_dense_layer(entry.name) : glob_matches(glob, entry)))
        set_axis(entry, 0, {Axis::Kind::ids, strategy == "mod" ? row_parts(entry) : 0});
    }
  }
  return Checkpoint(std::move(entries), described.traits());
}

}  // namespace tensorgraft
