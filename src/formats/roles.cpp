#include "formats/roles.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/names.h"
#include "base/text.h"
#include "formats/tensorflow/object_key.h"

namespace tensorgraft {
namespace {

/// TensorFlow 1 names a slot after its optimizer: `kernel/Adam`, `kernel/Adam_1`.
constexpr auto optimizers = std::to_array<std::string_view>({
    "AMSGrad",
    "AdaMax",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "AdagradDA",
    "AdagradDecay",
    "Adam",
    "AdamAsync",
    "AdamS",
    "AdamW",
    "AdamWeightDecayOptimizer",
    "Adamax",
    "AddSignOptimizer",
    "Ftrl",
    "GGT",
    "LAMB",
    "LARSOptimizer",
    "LazyAdam",
    "Lion",
    "Momentum",
    "MomentumW",
    "Nadam",
    "PowerSignOptimizer",
    "ProximalAdagrad",
    "RMSProp",
    "RMSprop",
    "SGD",
    "adam_m",
    "adam_v",
    "lamb_m",
    "lamb_v",
});

/// Keras in graph mode has the optimizer in front instead: `training/Adam/kernel/m`.
constexpr auto keras_slots = std::to_array<std::string_view>({
    "m",
    "v",
    "vhat",
    "momentum",
    "accumulator",
    "linear",
    "rms",
    "mg",
    "accum_grad",
    "accum_var",
});

constexpr auto counters = std::to_array<std::string_view>({
    "iter",
    "iterations",
    "_iterations",
    "learning_rate",
    "_learning_rate",
    "lr",
    "decay",
    "beta",
    "beta_1",
    "beta_2",
    "momentum",
    "rho",
    "weight_decay",
    "learning_rate_power",
    "momentum_cache",
    "l1_regularization_strength",
    "l2_regularization_strength",
});

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  // Nearly every name is none of them, which its first letter mostly shows.
  return std::ranges::any_of(words, [&](std::string_view other) {
    return other.size() == word.size() && other[0] == word[0] && other == word;
  });
}

Role role_of_scalar(std::string_view path, DType dtype) {
  const std::string_view leaf = last_segment(path, '/');
  const std::string_view stem = without_serial(leaf);
  if (leaf == "global_step" || path == "save_counter") return Role::step;
  if (stem == "beta1_power" || stem == "beta2_power") return Role::optimizer;
  const bool numeric = info(dtype).kind != DTypeKind::bytes;
  return numeric && is_among(leaf, counters) &&
                 names_optimizer(last_segment(parent_of(path, '/'), '/'))
             ? Role::optimizer
             : Role::weight;
}

/// torch's optimizer state, flattened: `optimizer.state.3.exp_avg`. Whose slot it is is uncertain.
bool is_torch_slot(std::string_view name) {
  const std::size_t state = name.starts_with("state.") ? 0 : name.find(".state.");
  if (state == std::string_view::npos) return false;
  const std::string owner = lowercase(name.substr(0, state));
  const std::string_view leaf = last_segment(name, '.');
  return contains(owner, "optim") || owner == "opt" || leaf.starts_with("exp_avg") ||
         leaf == "momentum_buffer";
}

class Roles {
 public:
  explicit Roles(std::span<Entry> entries) : entries_(entries) {}

  void assign(Entry& entry) {
    std::string_view path = entry.name;
    if (path.ends_with(tensorflow::variable_suffix)) {
      path.remove_suffix(tensorflow::variable_suffix.size());
      assign_object_slot(entry, path);
    } else {
      assign_graph_slot(entry);
    }
    if (entry.role == Role::weight && entry.tensor.shape().empty()) {
      entry.role = role_of_scalar(path, entry.tensor.dtype());
    }
  }

 private:
  void assign_object_slot(Entry& entry, std::string_view path) {
    if (const std::size_t mark = path.find(tensorflow::slot_mark); mark != std::string_view::npos) {
      if (tensorflow::is_moving_average(last_segment(path, '/'))) return;
      entry.role = Role::slot;
      entry.variable = std::string(path.substr(0, mark)) += tensorflow::variable_suffix;
      entry.slot = path.substr(mark + tensorflow::slot_mark.size());
      return;
    }
    // Keras lists an optimizer's state by position alone.
    const std::string_view list = parent_of(path, '/');
    if (last_segment(list, '/') == "_variables" &&
        names_optimizer(last_segment(parent_of(list, '/'), '/'))) {
      entry.role = Role::slot;
    }
  }

  /// A slot is `[SCOPE/]VARIABLE/LEAF`, with the variable's shape.
  void assign_graph_slot(Entry& entry) {
    std::string_view variable = parent_of(entry.name, '/');
    if (variable.empty()) return;
    const std::string_view leaf = last_segment(entry.name, '/');
    const std::string_view stem = without_serial(leaf);
    bool has_optimizer = is_among(stem, optimizers);
    if (!has_optimizer && !is_among(stem, keras_slots)) return;
    for (std::size_t scope = 0;;) {
      const Entry* found = has_optimizer ? find(variable) : nullptr;
      if (found != nullptr && found->tensor.shape() == entry.tensor.shape()) {
        entry.role = Role::slot;
        entry.variable = variable;
        entry.slot = entry.name.substr(0, scope) += leaf;
        return;
      }
      const std::size_t end = variable.find('/');
      if (end == std::string_view::npos) return;
      has_optimizer |= is_among(without_serial(variable.substr(0, end)), optimizers);
      variable.remove_prefix(end + 1);
      scope += end + 1;
    }
  }

  const Entry* find(std::string_view name) {
    if (by_name_.empty()) {
      for (const Entry& entry : entries_) by_name_.emplace(entry.name, &entry);
    }
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  std::span<Entry> entries_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
};

}  // namespace

bool names_optimizer(std::string_view segment) {
  return is_among(without_serial(segment), optimizers) || contains(lowercase(segment), "optimizer");
}

void infer_roles_from_names(std::span<Entry> entries) {
  Roles roles(entries);
  for (Entry& entry : entries) {
    if (entry.name == tensorflow::object_graph_name && entry.tensor.dtype() == DType::string) {
      entry.role = Role::bookkeeping;
    } else if (entry.role == Role::weight && is_torch_slot(entry.name)) {
      entry.role = Role::slot;
    } else {
      roles.assign(entry);
    }
  }
}

}  // namespace tensorgraft
