#include "embeddings/find/catalog.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/format.h"
#include "base/names.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/naming.h"
#include "embeddings/find/easyrec_name.h"
#include "embeddings/manifest.h"

namespace tensorgraft::embeddings {
namespace {

using Names = std::set<std::string, std::less<>>;

using Numbering = Variable::Numbering;

constexpr std::string_view feature_column_leaf = "embedding_weights";

/// Reads the stem and the number from a name of TFRA in TensorFlow 2. False for any other name.
bool read_object_shard(std::string_view name, TablePart& part) {
  const std::optional<TableColumn> column =
      part.keyed && !part.count ? TableColumn::parse(name) : std::nullopt;
  if (!column || !column->is_tfra || column->part < 0) return false;
  part.stem = name.substr(0, column->table.size());
  part.number = column->part;
  return true;
}

std::map<std::string_view, Variable> group_weights(const Checkpoint& checkpoint) {
  std::map<std::string_view, Variable> variables;
  for (const Entry& entry : checkpoint.all_entries()) {
    if (entry.role != Role::weight && !facts_of(entry).length_is_data) continue;
    // DeepRec's increments hold some rows of a table, and would pass for a dense one.
    if (entry.name.ends_with("-sparse_incr_values")) continue;
    TablePart name(entry.name);
    const bool is_object_shard = read_object_shard(entry.name, name);
    const auto [at, is_new] = variables.try_emplace(name.stem);
    Variable& variable = at->second;
    if (is_new) {
      variable.stem = variable.name = name.stem;
      variable.keyed = name.keyed;
      if (name.count) variable.numbering = Numbering::tfra_graph;
      if (is_object_shard) variable.numbering = Numbering::tfra_object;
    }
    if (entry.role == Role::slot) variable.kind = Variable::Kind::training_state;
    Variable::Part& part = variable.parts[name.number];
    const Entry*& column = name.is_keys ? part.keys : part.values;
    if (column != nullptr || variable.keyed != name.keyed) variable.duplicate = &entry;
    if (column == nullptr) column = &entry;
    variable.expected_parts =
        std::max({variable.expected_parts, name.number + 1, name.count.value_or(0)});
  }
  return variables;
}

/// A last part that is gone leaves no gap, but its slots or counters may still tell of it.
void expect_mentioned_parts(const Checkpoint& checkpoint,
                            std::map<std::string_view, Variable>& variables) {
  for (const Entry& entry : checkpoint.all_entries()) {
    const std::string_view name = entry.name;
    const std::size_t mark = name.rfind("/part_");
    if (mark == std::string_view::npos) continue;
    const TablePart part(name.substr(0, name.find_first_of("/-", mark + 1)));
    const std::string_view stem = part.stem;
    const auto found = variables.find(stem);
    if (stem.size() != mark || found == variables.end()) continue;
    // A sliced variable holds all its parts under the bare name.
    const Entry* first = found->second.first_values();
    if (first != nullptr && !contains(first->name.substr(stem.size()), "/part_")) continue;
    found->second.expected_parts = std::max(found->second.expected_parts, part.number + 1);
  }
}

bool is_feature_column(const Variable& variable) {
  return !parent_of(variable.stem, '/').empty() &&
         last_segment(variable.stem, '/') == feature_column_leaf;
}

/// TensorFlow's hash tables have `-keys` and `-values` too, but in other shapes.
bool holds_rows(const Variable& variable) {
  return std::ranges::any_of(variable.parts, [](const auto& numbered) {
    const auto& [values, keys] = numbered.second;
    return values != nullptr && can_be_table(values->tensor) &&
           (keys == nullptr || keys->tensor.shape().size() == 1);
  });
}

bool lies_below_any(std::string_view name, const Names& nodes) {
  while (!(name = parent_of(name, '/')).empty()) {
    if (nodes.contains(name)) return true;
  }
  return false;
}

/// A graph has TFRA's slot `m` of the table `t` as `m/t_m` or `m/t_Adam_m`, and that of the next
/// table under `m_1`. `leaves` has the last segment of each table's stem.
bool is_tfra_graph_slot(const Variable& variable, const Names& leaves) {
  std::string_view name = last_segment(variable.stem, '/');
  const std::string_view scope = last_segment(parent_of(variable.stem, '/'), '/');
  const std::string ending = formatted("_{}", without_serial(scope));
  if (variable.numbering != Numbering::tfra_graph || !name.ends_with(ending)) return false;
  name.remove_suffix(ending.size());
  while (!name.empty() && !leaves.contains(name)) name = parent_of(name, '_');
  return !name.empty();
}

/// TFRA's restrict policies keep one integer for each id, in `status/TABLE/timestamp` or
/// `status/TABLE/frequency`.
bool is_tfra_status(const Variable& variable) {
  const std::string name = tfra_name(variable);
  const Entry* values = variable.first_values();
  return contains(name, "status") && (name.ends_with("timestamp") || name.ends_with("frequency")) &&
         values != nullptr && info(values->tensor.dtype()).kind == DTypeKind::integer;
}

/// The roles of the entries know the usual slots. This finds the others.
void mark_training_state(std::vector<Variable>& variables) {
  Names stems;
  Names tfra_names;
  Names tfra_leaves;
  for (const Variable& variable : variables) {
    stems.insert(variable.stem);
    if (variable.numbering == Numbering::plain) continue;
    tfra_names.insert(tfra_name(variable));
    tfra_leaves.emplace(last_segment(variable.stem, '/'));
  }
  for (Variable& variable : variables) {
    if (is_feature_column(variable)) continue;
    const std::string_view stem = variable.stem;
    const bool serves_keyed_table = variable.numbering == Numbering::plain
                                        ? variable.keyed && names_optimizer(last_segment(stem, '/'))
                                        : lies_below_any(tfra_name(variable), tfra_names) ||
                                              is_tfra_graph_slot(variable, tfra_leaves) ||
                                              is_tfra_status(variable);
    if (serves_keyed_table || lies_below_any(stem, stems) ||
        contains(stem, formatted("/{}/", feature_column_leaf)) || contains(stem, slot_mark)) {
      variable.kind = Variable::Kind::training_state;
    }
  }
}

}  // namespace

std::string_view Variable::label() const {
  if (first_values() == nullptr || parts.size() > 1) return "";
  return facts_of(*first_values()).label;
}

bool Variable::is_named_by(std::string_view glob) const {
  const auto matches = [&](std::string_view text) {
    return kind == Kind::training_state ? glob_spells_out(glob, text) : glob_matches(glob, text);
  };
  return matches(name) || matches(stem) || std::ranges::any_of(parts, [&](const auto& numbered) {
           return numbered.second.values != nullptr && matches(numbered.second.values->name);
         });
}

bool Variable::is_labelled_by(std::string_view glob) const {
  return !label().empty() && glob_matches(glob, label());
}

std::string Variable::part_name(std::int64_t part) const {
  if (numbering == Numbering::tfra_graph)
    return formatted("{}_mht_{}of{}", stem, part + 1, expected_parts);
  if (numbering == Numbering::tfra_object) return formatted("{}/{}/.ATTRIBUTES/table", stem, part);
  return expected_parts > 1 ? formatted("{}/part_{}", stem, part) : stem;
}

// A graph stores `a/b` as `SCOPE/a_b`, where the scope mostly ends in `a/b` again. TensorFlow 2 has
// `tables_of_a.Sb`.
std::string tfra_name(const Variable& variable) {
  if (variable.numbering == Numbering::plain) return "";
  const std::string_view flat = last_segment(variable.stem, '/');
  if (variable.numbering == Numbering::tfra_object)
    return replaced(flat.substr(std::string_view("tables_of_").size()), ".S", "/");
  const std::string_view scope = parent_of(variable.stem, '/');
  const std::string_view tail = scope.substr(scope.size() - std::min(scope.size(), flat.size()));
  const auto same = [](char a, char b) { return a == b || (a == '/' && b == '_'); };
  return std::string(std::ranges::equal(tail, flat, same) ? tail : flat);
}

std::vector<Variable> catalog(const Checkpoint& checkpoint) {
  std::map<std::string_view, Variable> grouped = group_weights(checkpoint);
  expect_mentioned_parts(checkpoint, grouped);
  std::vector<Variable> variables;
  for (auto& [stem, variable] : grouped) {
    if (is_feature_column(variable)) {
      // EasyRec names a table from the graph, where a variable ends in `:0`.
      if (const auto name = normalised_embed_name(variable.stem + ":0"))
        variable.name = name->table;
      variable.kind = Variable::Kind::table;
    } else if (!holds_rows(variable)) {
      continue;
    } else if (variable.keyed && variable.kind != Variable::Kind::training_state) {
      variable.kind = Variable::Kind::table;
    }
    variables.push_back(std::move(variable));
  }
  mark_training_state(variables);
  std::ranges::stable_sort(variables, {}, &Variable::name);
  return variables;
}

}  // namespace tensorgraft::embeddings
