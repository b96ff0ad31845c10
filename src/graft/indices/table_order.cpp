// What the tables of a model show of the concatenation that they go into.

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "graft/indices/concatenation.h"
#include "graft/indices/feature_list.h"

namespace tensorgraft {
namespace {

using Tables = std::vector<FeatureTable>;

/// A quick look at names and shapes, which spares an unchanged model the rest.
bool may_have_changed(const Plan& plan) {
  const auto is_matrix = [](const Entry* entry) { return entry->tensor.shape().size() == 2; };
  if (std::ranges::any_of(plan.unplaced, is_matrix) ||
      plan.source.entries().size() != plan.unedited.entries().size())
    return true;
  const Entry* last = nullptr;
  for (const Decision* decision : plan.listed) {
    const Entry& target = *decision->target;
    const Entry* source = decision->counterpart;
    if (target.role != Role::weight || !is_matrix(&target) || relation_of(target) != Relation::none)
      continue;
    if (source == nullptr || !is_matrix(source) ||
        source->tensor.shape()[1] != target.tensor.shape()[1])
      return true;
    // Numbered layers are most of a large model, and are seldom tables unless they say so.
    if (std::ranges::any_of(target.name, is_digit) && !contains(target.name, "mb") &&
        !contains(target.name, "table") && !target.facts)
      continue;
    if (source->origin != target.name || source < std::exchange(last, source) ||
        facts_of(*source).place != facts_of(target).place)
      return true;
  }
  return false;
}

/// Keras 3 numbers the operations of a functional model level by level, and those of one level in
/// the order in which the next reads them. So the tables are in the order of their concatenation if
/// they are one level, and each has as many operations before it and after it as the others.
bool are_one_keras_level(const Tables& tables, const Checkpoint& checkpoint) {
  const auto number_of = [](const Entry& entry) -> std::int64_t {
    const std::string_view layer = parent_of(variable_path(place_of(entry)), '/');
    const bool is_operation = last_segment(parent_of(layer, '/'), '/') == "_operations";
    return is_operation
               ? static_cast<std::int64_t>(parse_unsigned(last_segment(layer, '/')).value_or(0))
               : -1;
  };
  const std::int64_t count = std::ssize(tables);
  const std::int64_t first = number_of(*tables[0].entry);
  for (std::int64_t i = 0; i < count; ++i) {
    if (first < 0 || number_of(*tables[i].entry) != first + i) return false;
  }
  std::set<std::int64_t> weighted;
  for (const Entry& entry : checkpoint.entries()) weighted.insert(number_of(entry));
  const auto next = weighted.lower_bound(first + count);
  return next != weighted.end() && first % count == 0 && (*next - first - 1) % count == 0;
}

/// The tables of each `input_layer`, sorted as it sorts its columns.
std::map<std::string_view, Tables> by_input_layer(const Tables& tables) {
  const auto column_of = [](const FeatureTable& table) {
    const FeatureColumn first = feature_column_of(table.entry->origin.view());
    return first.name.empty() ? feature_column_of(table.entry->name) : first;
  };
  std::map<std::string_view, Tables> layers;
  for (const FeatureTable& table : tables) layers[column_of(table).input_layer].push_back(table);
  layers.erase("");
  for (auto& [scope, own] : layers)
    std::ranges::sort(own, {}, [&](const FeatureTable& table) { return column_of(table).name; });
  return layers;
}

/// A table of one column gives a weight of the linear part, which is summed.
Tables without_linear_part(Tables tables) {
  const auto is_linear = [](const FeatureTable& table) { return table.width() == 1; };
  if (!std::ranges::all_of(tables, is_linear)) std::erase_if(tables, is_linear);
  return tables;
}

class TableComparison {
 public:
  explicit TableComparison(const Plan& plan)
      : plan_(plan),
        old_layers_(plan.unedited),
        old_tables_(feature_tables_of(plan.unedited, old_layers_)),
        new_tables_(feature_tables_of(plan.target, plan.target_layers())) {
    // A matrix that is a dense layer in the target is no table in the source either.
    std::set<std::string_view> layers;
    for (const Decision* weight : plan.weights) {
      if (!plan.target_layers().is_table(*weight->target))
        layers.insert(weight->source->origin.view());
    }
    std::erase_if(old_tables_, [&](const FeatureTable& table) {
      return layers.contains(table.entry->origin.view());
    });
  }

  std::vector<Concatenation> changes() const {
    std::vector<Concatenation> found;
    const auto old_layers = by_input_layer(old_tables_);
    const auto new_layers = by_input_layer(new_tables_);
    for (const auto& [scope, to] : new_layers) {
      for (const auto& [old_scope, from] : old_layers) {
        if (share_a_table(from, to)) add(from, to, true, found);
      }
    }
    if (!old_layers.empty() && !new_layers.empty()) return found;

    Tables from = without_linear_part(old_tables_);
    const Tables to = without_linear_part(new_tables_);
    if (std::max(from.size(), to.size()) < 2 || !share_a_table(from, to)) return found;
    if (!shows_order(from, old_layers_) || !shows_order(to, plan_.target_layers()))
      put_in_order_of(to, from);
    add(from, to,
        are_one_keras_level(from, plan_.unedited) && are_one_keras_level(to, plan_.target), found);
    return found;
  }

 private:
  static std::string old_key(const FeatureTable& table) { return table.entry->origin.string(); }

  /// The origin of its source. A new table gets a key that no table of the source has.
  std::string new_key(const FeatureTable& table) const {
    const Entry* source = plan_.decision_on(*table.entry).counterpart;
    return source != nullptr ? source->origin.string() : "\n" + table.entry->name;
  }

  bool share_a_table(const Tables& from, const Tables& to) const {
    std::set<std::string> keys;
    for (const FeatureTable& table : from) keys.insert(old_key(table));
    return std::ranges::any_of(
        to, [&](const FeatureTable& table) { return keys.contains(new_key(table)); });
  }

  /// Whether the tables are listed as the model defines them. Most files sort their names instead.
  static bool shows_order(const Tables& tables, const Layers& layers) {
    return layers.keeps_definition_order() || !facts_of(*tables[0].entry).label.empty();
  }

  /// Only the tables that both sides have change places.
  void put_in_order_of(const Tables& to, Tables& from) const {
    std::map<std::string, FeatureTable> by_key;
    for (const FeatureTable& table : from) by_key.emplace(old_key(table), table);
    Tables shared;
    std::set<std::string> keys;
    for (const FeatureTable& table : to) {
      if (by_key.contains(new_key(table)) && keys.insert(new_key(table)).second)
        shared.push_back(by_key.at(new_key(table)));
    }
    for (std::size_t next = 0; FeatureTable& table : from) {
      if (keys.contains(old_key(table)) && next < shared.size()) table = shared[next++];
    }
  }

  void add(const Tables& from, const Tables& to, bool is_order_known,
           std::vector<Concatenation>& found) const {
    const auto is_named = [&](const FeatureTable& table) {
      return plan_.target_layers().is_named_table(*table.entry);
    };
    Concatenation change{{}, {}, is_order_known, std::ranges::none_of(to, is_named)};
    std::unordered_map<std::string, std::string> names;
    std::set<std::string> taken;
    for (const FeatureTable& table : to) {
      change.to.push_back({new_key(table), table.name, table.width()});
      names.emplace(new_key(table), *taken.insert(table.name).first);
    }
    for (const FeatureTable& table : from) {
      const auto known = names.find(old_key(table));
      const std::string own = taken.contains(table.name) ? "old_" + table.name : table.name;
      change.from.push_back(
          {old_key(table), known != names.end() ? known->second : own, table.width()});
    }
    if (!IndexMap::of_blocks("", change.from, change.to).is_identity())
      found.push_back(std::move(change));
  }

  const Plan& plan_;
  Layers old_layers_;
  Tables old_tables_;
  Tables new_tables_;
};

}  // namespace

std::vector<Concatenation> changed_tables(const Plan& plan) {
  return may_have_changed(plan) ? TableComparison(plan).changes() : std::vector<Concatenation>();
}

}  // namespace tensorgraft
