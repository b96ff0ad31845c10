#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/extras.h"
#include "formats/torch/archive.h"

namespace tensorgraft::torch {

inline constexpr char separator = '.';
/// The name of a tensor that is the whole file.
inline constexpr std::string_view bare_tensor_name = "tensor";

/// A tensor in the object tree, or a container on the way to one.
struct Place {
  /// The keys and indices that lead here. An object's parts, such as its attributes, have the
  /// object's own name. It lies in the archive's document.
  std::string_view name;
  pickle::Value value;
  std::size_t parent;
  /// Its index among the parent's items.
  std::size_t position;
  std::optional<Tensor> tensor{};
};

/// Where a file's tensors are. Immutable once made.
struct ObjectTree {
  /// Reads the archive and finds its tensors, which it appends to `entries`.
  ObjectTree(const SourceRange& range, std::vector<Entry>& entries, Damage& damage);
  /// The same for a plain pickle, which cannot be written again. An array of objects counts as a
  /// list, and the names start with `prefix`.
  ObjectTree(const SourceRange& pickles, std::string_view prefix, std::vector<Entry>& entries,
             Damage& damage);

  Archive archive;
  /// Parents before children. The first is the root, even if it holds no tensor.
  std::vector<Place> places;
  /// Whole modules, for which the tree now holds state dicts.
  std::size_t modules = 0;
  bool has_optimizer = false;
  /// By the identity of its array: the own name of each PaddleTensor.
  std::map<const void*, std::string_view> paddle_names;
  /// Such as "cuda:0".
  std::vector<std::string> other_devices;
  std::vector<std::string> notes;
  std::vector<Concern> concerns;
};

struct ResumedState;

/// By the original name of a node: its present one.
using NodeMoves = std::map<std::string, std::string>;

/// A torch file's nesting, order and other values.
class TorchExtras final : public Extras {
 public:
  explicit TorchExtras(std::shared_ptr<const ObjectTree> tree) : tree_(std::move(tree)) {}

  const ObjectTree& tree() const { return *tree_; }
  /// By its original name; empty for the whole tree.
  const std::string& root() const { return root_; }
  /// Where --move last took each, by its original name.
  NodeMoves moved_nodes() const;
  bool drops_optimizer() const { return drops_optimizer_; }
  /// By the name of its state: a parameter's name after the edits, or none when it is gone.
  const std::map<std::string, std::optional<std::string>>& parameter_names() const {
    return parameter_names_;
  }
  /// What edits have left of the item at `position` of a place, if anything.
  std::optional<pickle::Value> item_of(std::size_t place, std::size_t position) const;

  /// What another file's training had reached, to be written in the place of this one's; or null.
  const ResumedState* resumed_state() const { return resumed_state_.get(); }

  /// An original name as seen from the root; empty when it lies outside.
  std::optional<std::string_view> from_root(std::string_view name) const;

  /// The names of the outermost values that hold no tensor.
  std::vector<std::string> other_names() const;

  /// What whole modules lose by becoming state dicts, in words that fit "left out: X".
  std::string module_code() const;

  std::vector<std::string> contents() const override;
  std::vector<OtherValue> values() const override;
  std::string weights_node() const override;
  std::optional<TrainingState> training_state(const Checkpoint& checkpoint) const override;
  ExtrasPtr resumed(const Handover& handover) const override;
  ExtrasPtr rooted(std::span<const Entry> entries, std::string_view node) const override;
  ExtrasPtr moved(std::span<const Entry> entries, std::string_view from,
                  std::string_view to) const override;
  ExtrasPtr without_optimizer() const override;
  ExtrasPtr dequantized() const override;
  ExtrasPtr kept(std::span<const Entry> entries, std::span<const std::string> globs,
                 std::set<std::string>& matched) const override;
  std::vector<LinkedParameter> linked_parameters() const override;
  ExtrasPtr with_parameters(std::span<const ParameterChange> changes) const override;

 private:
  struct Other {
    std::string name;
    pickle::Value value;
    std::size_t place;
    std::size_t position;
  };

  /// The outermost values that hold no tensor.
  std::vector<Other> others() const;
  void add_move(const std::string& original, std::string_view to);

  std::shared_ptr<const ObjectTree> tree_;
  std::string root_;
  /// Earlier moves first, in batches of falling size, so that the copy for each move stays short.
  std::vector<std::shared_ptr<const NodeMoves>> moves_;
  bool drops_optimizer_ = false;
  std::map<std::string, std::optional<std::string>> parameter_names_;
  /// For item_of(). The new values lie in `documents_`.
  std::map<std::pair<std::size_t, std::size_t>, std::optional<pickle::Value>> changed_items_;
  std::vector<std::shared_ptr<pickle::Document>> documents_;
  std::shared_ptr<const ResumedState> resumed_state_;
};

/// An optimizer or its state dict, or a list or dict of nothing else.
bool is_optimizer(pickle::Value value);

/// What a name calls the item at `position` of a dict, a list or a tuple.
std::string key_text(pickle::Value container, std::size_t position);

/// Whether a key is one that people keep a model's weights under.
bool is_weights_key(std::string_view key);

}  // namespace tensorgraft::torch
