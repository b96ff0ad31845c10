#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/training.h"
#include "tensorgraft/checkpoint.h"

namespace tensorgraft {

struct AutomaticNames;

using ExtrasPtr = std::shared_ptr<const Extras>;

/// A value that is no tensor, such as an epoch or a learning rate.
struct OtherValue {
  std::string name;
  std::string json;
};

/// What a file held besides tensors. Only its own format looks inside: its writer matches the
/// entries' origins against it, so edits need know nothing of formats.
class Extras {
 public:
  Extras() = default;
  Extras(const Extras&) = default;
  Extras& operator=(const Extras&) = delete;
  virtual ~Extras() = default;

  /// What another format loses, in words that fit "left out: X".
  virtual std::vector<std::string> contents() const = 0;

  /// The values that are no tensors, as far as they can be shown.
  virtual std::vector<OtherValue> values() const { return {}; }

  /// Whether an exporter made the file, which may have merged, folded or dropped weights.
  virtual bool is_exported_graph() const { return false; }
  /// Null unless Keras numbered the names of unnamed layers.
  virtual const AutomaticNames* automatic_names() const { return nullptr; }

  /// The node under which a training checkpoint keeps the model, such as "state_dict"; or empty.
  virtual std::string weights_node() const { return {}; }

  /// `checkpoint` is the one that has these extras. Nothing for a format that stores all training
  /// state as named tensors, which a graft pairs like any others.
  virtual std::optional<TrainingState> training_state(const Checkpoint& /*checkpoint*/) const {
    return TrainingState();
  }
  /// The parameters of its optimizers, under the names that the file had when it was opened.
  virtual std::vector<LinkedParameter> linked_parameters() const { return {}; }
  /// These extras with another file's training state. Only for those whose training_state() has
  /// items.
  virtual ExtrasPtr resumed(const Handover& /*handover*/) const { return nullptr; }

  /// For a format that keeps its training state by name: these extras with the settings, schedulers
  /// and counters that `source` has reached. `own` is the checkpoint that has them. Adds their
  /// names to `taken`. Null for a source of another format.
  virtual ExtrasPtr with_progress_of(const Checkpoint& /*source*/, const Checkpoint& /*own*/,
                                     std::vector<std::string>& /*taken*/) const {
    return nullptr;
  }

  // The edits that also act on what is no tensor. Each is told before the entries change, and
  // returns null when the extras stay as they are.

  virtual ExtrasPtr rooted(std::span<const Entry> /*entries*/, std::string_view /*node*/) const {
    return nullptr;
  }
  virtual ExtrasPtr moved(std::span<const Entry> /*entries*/, std::string_view /*from*/,
                          std::string_view /*to*/) const {
    return nullptr;
  }
  virtual ExtrasPtr without_optimizer() const { return nullptr; }
  /// Without the values that only a quantized module has.
  virtual ExtrasPtr dequantized() const { return nullptr; }

  // These two are told after the entries have changed.

  /// With only the values that `globs` match, or that `entries` cannot be loaded without. Adds the
  /// globs that match a value to `matched`.
  virtual ExtrasPtr kept(std::span<const Entry> /*entries*/, std::span<const std::string> /*globs*/,
                         std::set<std::string>& /*matched*/) const {
    return nullptr;
  }
  virtual ExtrasPtr with_parameters(std::span<const ParameterChange> /*changes*/) const {
    return nullptr;
  }
};

/// For a format that is only read: the names of its values that are no tensors.
class UnreadValues final : public Extras {
 public:
  explicit UnreadValues(std::vector<std::string> names, std::string weights_node = {})
      : names_(std::move(names)), weights_node_(std::move(weights_node)) {}

  std::vector<std::string> contents() const override;
  std::string weights_node() const override { return weights_node_; }

 private:
  std::vector<std::string> names_;
  std::string weights_node_;
};

/// Of a live Keras model, or a file of Keras 2: the names to which Keras adds serial numbers, such
/// as "dense" for `dense_3`. Those numbers count the layers of a whole process, and so differ
/// between twins.
struct AutomaticNames final : Extras {
  std::vector<std::string> contents() const override { return {}; }
  const AutomaticNames* automatic_names() const override { return this; }

  std::set<std::string, std::less<>> stems;
};

/// Null when the checkpoint has no extras of that type.
template <typename T>
const T* extras_of(const Checkpoint& checkpoint) {
  return dynamic_cast<const T*>(checkpoint.traits().extras.get());
}

/// Extras::weights_node(), unless edits have since emptied that node.
std::string weights_node_of(const Checkpoint& checkpoint);
/// A hint that `--root` takes the weights under `node` alone.
std::string root_hint(const std::string& node);

}  // namespace tensorgraft
