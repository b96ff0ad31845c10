#include "formats/pytree_training.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "formats/pytree.h"

namespace tensorgraft::pytree {
namespace {

/// A key with one of these in it holds nothing but an optimizer's state.
constexpr auto state_words = std::to_array<std::string_view>(
    {"optimizer_state", "optim_state", "opt_state", "optax_state", "param_states"});
/// One with these may hold the model too, so it counts only if optax's own keys follow.
constexpr auto optimizer_words = std::to_array<std::string_view>({"optimizer", "optim", "opt"});
constexpr auto optax_fields = std::to_array<std::string_view>(
    {"count", "mu", "nu", "trace", "sum_of_squares", "inner_state", "inner_states", "hyperparams"});

/// How many keys the path of a slot within its optimizer may have.
constexpr int deepest_slot = 16;

/// The keys of the weights: Linen's and Haiku's, NNX's, and that of the old `flax.optim`.
constexpr auto weights_keys = std::to_array<std::string_view>({"params", "model", "target"});
constexpr auto average_keys =
    std::to_array<std::string_view>({"ema", "ema_params", "params_ema", "avg_params"});

/// A name, cut around one of its keys.
struct KeyInName {
  std::string_view parent;
  std::string_view key;
  std::string_view rest;
};

/// The first key for which `test(key, rest)` holds. The last key of a name is not tested.
template <typename Test>
std::optional<KeyInName> find_key(std::string_view name, const Test& test) {
  for (std::size_t start = 0, end = 0;
       (end = name.find(separator, start)) != std::string_view::npos; start = end + 1) {
    const KeyInName cut{name.substr(0, start == 0 ? 0 : start - 1), name.substr(start, end - start),
                        name.substr(end + 1)};
    if (test(cut.key, cut.rest)) return cut;
  }
  return std::nullopt;
}

/// The word that makes `key` an optimizer's, or empty.
std::string_view optimizer_word_in(std::string_view key) {
  for (const std::string_view word : state_words) {
    if (contains(key, word)) return word;
  }
  for (const std::string_view word : split(key, '_')) {
    if (is_among(word, optimizer_words)) return word;
  }
  return {};
}

bool holds_optimizer_state(std::string_view key, std::string_view rest) {
  const std::string_view word = optimizer_word_in(key);
  if (word.empty() || is_among(word, state_words)) return !word.empty();
  // A chain of transformations is a tuple.
  const auto field = find_key(rest, [](auto next, auto /*rest*/) { return !parse_unsigned(next); });
  return is_among(field ? field->key : last_segment(rest, separator), optax_fields);
}

/// Adds the nodes beside an optimizer's key that may have its weights, the likeliest first.
void add_neighbours(std::string_view parent, std::string_view key,
                    std::vector<std::string>& nodes) {
  const auto add = [&](std::string_view name) {
    nodes.push_back(child_of(parent, name, separator));
  };
  const std::string_view word = optimizer_word_in(key);
  if (word.empty()) return;
  // `g_opt_state` goes with `g_params`, or with `g`.
  const std::size_t at = key.find(word);
  for (const std::string_view weights : weights_keys)
    add(std::string(key).replace(at, word.size(), weights));
  if (at > 1) add(key.substr(0, at - 1));
  for (const std::string_view name : {"model/params", "variables/params", "weights"}) add(name);
}

/// Where the weights of an optimizer may lie, the likeliest first.
std::vector<std::string> nodes_optimized_by(const KeyInName& optimizer) {
  std::vector<std::string> nodes;
  add_neighbours(optimizer.parent, optimizer.key, nodes);
  // NNX has `optimizer/opt_state` beside `model`, and `flax.optim` `state/param_states` beside
  // `target`.
  const std::string_view above = parent_of(optimizer.parent, separator);
  add_neighbours(above, last_segment(optimizer.parent, separator), nodes);
  if (optimizer.key == "param_states") nodes.push_back(child_of(above, "target", separator));
  nodes.emplace_back(optimizer.parent);
  return nodes;
}

class TrainStateDescriber {
 public:
  explicit TrainStateDescriber(std::span<const Entry> entries) {
    for (const Entry& entry : entries) {
      if (!find_key(entry.name, holds_optimizer_state)) weights_.emplace(entry.name, &entry);
    }
  }

  void describe(Entry& entry) const {
    const bool is_scalar = entry.tensor.shape().empty();
    if (const std::optional<KeyInName> optimizer = find_key(entry.name, holds_optimizer_state)) {
      if (!contains(optimizer->rest, "hyperparams/")) link_slot(entry, *optimizer);
      entry.role = is_scalar && entry.variable.empty() ? Role::optimizer : Role::slot;
    } else if (is_scalar && info(entry.tensor.dtype()).kind == DTypeKind::integer &&
               names_step(entry.name)) {
      entry.role = Role::step;
    } else {
      link_average(entry);
    }
  }

 private:
  const Entry* find(std::string_view node, std::string_view path) const {
    const auto found = weights_.find(child_of(node, path, separator));
    return found == weights_.end() ? nullptr : found->second;
  }

  /// The kind of a slot is its path within the optimizer, such as `0/mu`.
  void link_slot(Entry& slot, const KeyInName& optimizer) const {
    const std::vector<std::string> nodes = nodes_optimized_by(optimizer);
    const auto try_link = [&](std::string_view path, std::string_view kind) {
      for (const std::string& node : nodes) {
        const Entry* weight = find(node, path);
        if (weight == nullptr) continue;
        slot.variable = weight->name;
        slot.slot = kind;
        return true;
      }
      return false;
    };
    const std::string_view rest = optimizer.rest;
    if (optimizer.key == "param_states") {
      try_link(parent_of(rest, separator), last_segment(rest, separator));
      return;
    }
    int depth = 0;
    find_key(rest, [&](std::string_view field, std::string_view path) {
      return ++depth <= deepest_slot && !parse_unsigned(field) &&
             try_link(path, rest.substr(0, rest.size() - path.size() - 1));
    });
  }

  void link_average(Entry& entry) const {
    const std::optional<KeyInName> average =
        find_key(entry.name, [](auto key, auto /*rest*/) { return is_among(key, average_keys); });
    if (!average) return;
    const Entry* weight = find(child_of(average->parent, "params", separator), average->rest);
    if (weight == nullptr || weight->tensor.shape() != entry.tensor.shape()) return;
    entry.variable = weight->name;
    entry.slot = average->key;
    set_relation(entry, Relation::average);
  }

  std::unordered_map<std::string_view, const Entry*> weights_;
};

}  // namespace

void describe_training(std::span<Entry> entries) {
  const TrainStateDescriber describer(entries);
  for (Entry& entry : entries) describer.describe(entry);
}

bool names_step(std::string_view name) {
  // NNX wraps every value.
  if (name.ends_with("/value")) name = parent_of(name, separator);
  return last_segment(name, separator) == "step";
}

std::string node_of_weights(std::span<const Entry> entries, bool has_others) {
  std::string node;
  for (const Entry& entry : entries) {
    const std::optional<KeyInName> own =
        find_key(entry.name, [](auto key, auto /*rest*/) { return is_among(key, weights_keys); });
    if (entry.role != Role::weight || !entry.variable.empty() ||
        (!own && entry.tensor.elements() <= 2 && !contains(entry.name, "batch_stats"))) {
      // A loss or a random key is no more a part of the model than a slot is.
      has_others = true;
      continue;
    }
    const std::string name = own ? child_of(own->parent, own->key, separator) : "";
    if (name.empty() || (!node.empty() && node != name)) return {};
    node = name;
  }
  return has_others ? node : "";
}

}  // namespace tensorgraft::pytree
