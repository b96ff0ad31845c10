#include "checkpoint/describe.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"

namespace tensorgraft {
namespace {

/// What Keras calls its slots. In graph mode they come last in a name: `training/Adam/kernel/m`.
constexpr auto keras_slots =
    std::to_array<std::string_view>({"m", "v", "vhat", "momentum", "accumulator", "linear", "rms",
                                     "mg", "accum_grad", "accum_var"});

constexpr auto counters =
    std::to_array<std::string_view>({"iter", "iterations", "_iterations", "momentum_cache"});

Role role_of_scalar(std::string_view path, DType dtype) {
  const std::string_view leaf = last_segment(path, '/');
  const std::string_view stem = without_serial(leaf);
  if (leaf == "global_step" || path == "save_counter") return Role::step;
  if (stem == "beta1_power" || stem == "beta2_power") return Role::optimizer;
  const bool numeric = info(dtype).kind != DTypeKind::bytes;
  return numeric && (is_among(leaf, counters) || names_hyperparameter(leaf)) &&
                 names_optimizer(last_segment(parent_of(path, '/'), '/'))
             ? Role::optimizer
             : Role::weight;
}

/// Whether a Keras layer's `vars/N` can only be the first of weight, bias, mean and variance. A
/// norm may lack any of them, and a recurrent or separable layer has two kernels.
bool are_in_usual_order(std::string_view layer, std::span<Entry* const> variables) {
  const auto rank = [&](std::size_t i) { return variables[i]->tensor.shape().size(); };
  if (rank(0) > 1) return variables.size() == 1 || (variables.size() == 2 && rank(1) < rank(0));
  const std::string kind = lowercase(without_serial(last_segment(layer, '/')));
  const bool is_batch_norm = contains(kind, "batch") || kind.starts_with("bn");
  return rank(0) == 1 && (contains(kind, "norm") || is_batch_norm || kind.starts_with("ln")) &&
         (variables.size() == 4 || (variables.size() == 2 && !is_batch_norm));
}

/// Marks the first axis of that length, in a tensor whose name has one of the words.
void mark_axis(Entry& entry, std::optional<std::int64_t> length, Axis::Kind kind,
               std::initializer_list<std::string_view> words) {
  const Shape& shape = entry.tensor.shape();
  const auto axis = std::ranges::find(shape, length);
  if (axis == shape.end() || shape.size() > 2 || !facts_of(entry).axes.empty()) return;
  const auto is_in_name = [&](std::string_view word) { return contains(entry.name, word); };
  // These are as wide as the model, which may happen to be that length.
  constexpr std::array others{"pos", "type", "orm.", "dense.", "pre_classifier", "layers."};
  if (std::ranges::none_of(words, is_in_name) || std::ranges::any_of(others, is_in_name)) return;
  set_axis(entry, axis - shape.begin(), {kind});
}

/// Which slot a key-value table is, or empty. DeepRec names one `T/Adam`. TFRA names one
/// `m/T_Adam_m` or `m/T_m`, or keeps it below the optimizer.
std::string_view table_slot_kind(std::string_view table) {
  const std::string_view first = table.substr(0, table.find('/'));
  const std::string_view last = last_segment(table, '/');
  if (is_optimizer_class(last)) return last;
  const std::string_view ending = last.substr(last.find_last_of("_S") + 1);
  if (contains(table, "/tables_of_")) return contains(lowercase(table), "optimizer/") ? ending : "";
  if (first == ending && is_among(first, keras_slots)) return first;
  const std::vector<std::string_view> words = split(last, '_');
  return std::ranges::any_of(std::span(words).subspan(1), is_optimizer_class) ? words.back() : "";
}

class Describer {
 public:
  explicit Describer(std::span<Entry> entries) : entries_(entries) {}

  void describe_entry(Entry& entry) {
    const std::string_view path = variable_path(entry.name);
    if (entry.name == object_graph_name && entry.tensor.dtype() == DType::string) {
      entry.role = Role::bookkeeping;
    } else if (names_torch_slot(entry.name)) {
      entry.role = Role::slot;
    } else if (path.size() < entry.name.size()) {
      find_object_slot(entry, path);
    } else {
      find_graph_slot(entry);
      find_companion(entry);
      describe_table_column(entry);
      place_numbered_variables(entry);
    }
    if (entry.role == Role::weight && entry.tensor.shape().empty())
      entry.role = role_of_scalar(path, entry.tensor.dtype());
  }

 private:
  static void link(Entry& entry, Relation relation, std::string variable, std::string_view kind) {
    entry.slot = kind;
    entry.variable = std::move(variable);
    if (relation == Relation::slot) {
      entry.role = Role::slot;
    } else {
      set_relation(entry, relation);
    }
  }

  /// tf.train.Checkpoint names a slot `VARIABLE/.OPTIMIZER_SLOT/OPTIMIZER/SLOT`.
  void find_object_slot(Entry& entry, std::string_view path) {
    if (const std::size_t mark = path.find(slot_mark); mark != std::string_view::npos) {
      const std::string variable = std::string(path.substr(0, mark)) += variable_suffix;
      const std::string_view leaf = last_segment(path, '/');
      if (!names_moving_average(leaf)) {
        link(entry, Relation::slot, find(variable) != nullptr ? variable : "",
             path.substr(mark + slot_mark.size()));
      } else if (find(variable) != nullptr) {
        link(entry, Relation::average, variable, leaf);
      }
      return;
    }
    // Keras lists an optimizer's state by position alone.
    const std::string_view list = parent_of(path, '/');
    if (last_segment(list, '/') == "_variables" &&
        names_optimizer(last_segment(parent_of(list, '/'), '/'))) {
      entry.role = Role::slot;
    }
  }

  /// A graph names a slot `[SCOPE/]VARIABLE/LEAF`, and gives it the variable's shape.
  void find_graph_slot(Entry& entry) {
    std::string_view variable = parent_of(entry.name, '/');
    if (variable.empty()) return;
    const std::string_view leaf = last_segment(entry.name, '/');
    const auto is_its_variable = [&] {
      const Entry* found = find(variable);
      return found != nullptr && found->tensor.shape() == entry.tensor.shape();
    };
    if (names_moving_average(leaf) && is_its_variable())
      return link(entry, Relation::average, std::string(variable), leaf);
    bool has_optimizer = is_optimizer_class(leaf);
    if (!has_optimizer && !is_among(without_serial(leaf), keras_slots)) return;
    for (std::size_t scope = 0;;) {
      if (has_optimizer && is_its_variable()) {
        return link(entry, Relation::slot, std::string(variable),
                    entry.name.substr(0, scope) += leaf);
      }
      const std::size_t end = variable.find('/');
      if (end == std::string_view::npos) return;
      has_optimizer |= is_optimizer_class(variable.substr(0, end));
      variable.remove_prefix(end + 1);
      scope += end + 1;
    }
  }

  void find_companion(Entry& entry) {
    for (const CompanionEnding& ending : companion_endings(entry.name)) {
      if (!entry.name.ends_with(ending.own)) continue;
      Entry* weight =
          find(entry.name.substr(0, entry.name.size() - ending.own.size()) += ending.of_weight);
      if (weight == nullptr) continue;
      return link(entry, ending.relation, weight->name, ending.own);
    }
  }

  void describe_table_column(Entry& entry) {
    if (!contains(entry.name, "-")) return;
    const std::optional<TableColumn> name = TableColumn::parse(entry.name);
    const std::string stem(parent_of(entry.name, '-'));
    if (!name || find(stem + "-keys") == nullptr || find(stem + "-values") == nullptr) return;
    if (!name->column.ends_with("offset") && !entry.tensor.shape().empty())
      change_facts(entry, [](Facts& facts) { facts.length_is_data = true; });
    if (const std::string_view kind = table_slot_kind(name->table); !kind.empty()) {
      detach(entry);
      link(entry, Relation::slot, "", kind);
    }
  }

  void place_numbered_variables(const Entry& first) {
    constexpr std::array leaves{"weight", "bias", "mean", "variance"};
    if (!first.name.ends_with("/vars/0") || !facts_of(first).place.empty()) return;
    const std::string_view list = parent_of(first.name, '/');
    const std::string_view layer = parent_of(list, '/');
    std::vector<Entry*> variables;
    while (Entry* next = find(child_of(list, std::to_string(variables.size()), '/')))
      variables.push_back(next);
    if (!are_in_usual_order(layer, variables)) return;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      change_facts(*variables[i],
                   [&](Facts& facts) { facts.place = child_of(layer, leaves[i], '/'); });
    }
  }

  /// The index is made on the first call, since most checkpoints never need it.
  Entry* find(std::string_view name) {
    if (by_name_.empty()) {
      for (Entry& entry : entries_) by_name_.emplace(entry.name, &entry);
    }
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  std::span<Entry> entries_;
  std::unordered_map<std::string_view, Entry*> by_name_;
};

}  // namespace

void describe(std::span<Entry> entries, const Settings* settings) {
  Describer describer(entries);
  for (Entry& entry : entries) {
    if (entry.role != Role::weight || relation_of(entry) != Relation::none) continue;
    describer.describe_entry(entry);
  }
  if (settings != nullptr) describe_axes(entries, *settings);
}

Checkpoint fully_described(const Checkpoint& checkpoint) {
  if (!checkpoint.traits().read_more_facts) return checkpoint;
  Traits traits = checkpoint.traits();
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  std::exchange(traits.read_more_facts, nullptr)(entries, traits.notes);
  return Checkpoint(std::move(entries), std::move(traits));
}

void describe_axes(std::span<Entry> entries, const Settings& settings) {
  for (Entry& entry : entries) {
    if (entry.role != Role::weight || relation_of(entry) != Relation::none) continue;
    mark_axis(entry, settings.vocabulary, Axis::Kind::tokens,
              {"emb", "wte", "shared", "lm_head", "predictions", "output.weight", "vocab",
               "logits_bias"});
    mark_axis(entry, settings.classes, Axis::Kind::classes, {"class", "score"});
    // A detector has one more class, for "no object".
    if (settings.classes)
      mark_axis(entry, *settings.classes + 1, Axis::Kind::classes, {"class_labels", "class_embed"});
  }
}

}  // namespace tensorgraft
