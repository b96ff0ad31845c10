#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/extras.h"
#include "formats/torch/tree.h"

namespace tensorgraft::torch {

struct ResumedState;

/// By the original name of a node: its present one.
using NodeMoves = std::map<std::string, std::string, std::less<>>;

/// A torch file's nesting, order and other values.
class TorchExtras final : public Extras {
 public:
  explicit TorchExtras(std::shared_ptr<const ObjectTree> tree) : tree_(std::move(tree)) {}

  const ObjectTree& tree() const { return *tree_; }
  /// The original name of the node that --root has chosen. Empty for the whole tree.
  const std::string& root() const { return root_; }
  /// Where --move last took each node.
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
  /// Each edit copies the extras, so the moves lie in a few shared batches, earlier ones first.
  /// add_move() merges batches of like size, which makes n moves cost n log n in all.
  std::vector<std::shared_ptr<const NodeMoves>> moves_;
  bool drops_optimizer_ = false;
  std::map<std::string, std::optional<std::string>> parameter_names_;
  /// By place and position: an item's new value, which lies in `documents_`, or none if it is gone.
  std::map<std::pair<std::size_t, std::size_t>, std::optional<pickle::Value>> changed_items_;
  std::vector<std::shared_ptr<pickle::Document>> documents_;
  std::shared_ptr<const ResumedState> resumed_state_;
};

/// Whether one of the globs matches the name of a value that is no tensor. If the value
/// `has_items`, so does a glob for all below it, such as `config.*`. Adds those that match to
/// `matched`.
bool keeps_value(std::span<const std::string> globs, const std::string& name, bool has_items,
                 std::set<std::string>& matched);

}  // namespace tensorgraft::torch
